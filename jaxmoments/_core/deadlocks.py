"""Keep concurrent programs from deadlocking XLA's thread pool on a CPU.

In some versions of JAX, a library call on a large batch queues its work on that pool and blocks, usually on a thread of
the same pool. Concurrent calls can block all its threads. This affects LAPACK before 0.11.1, and FFTs from then until
0.12. A call on a small batch queues nothing, so a large one is lowered to a loop of small ones.

Lowering is the only stage that sees the final batch: a caller's `vmap` and `grad` add to it after a function has been
traced, and a caller's `jit` runs it without any of this package's Python. So the rules are global, but change only
equations that carry a marker in their XLA metadata. JAX copies an equation's metadata to its derivatives and batched
forms, and includes it in its cache keys, so marked and unmarked calls of one function never share a compilation.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import PartitionSpec

# Computes the results of a primitive from its operands.
_Replacement = Callable[..., Any]

_MARKER = "jaxmoments_deadlock_guard"
_CAN_DEADLOCK = jax.__version_info__ < (0, 12)

# jaxlib's `GetLapackBatchChunkSize` uses the pool from this estimate of a batch's floating-point operations.
_MIN_PARALLEL_FLOPS = 200_000
# Upper bounds on its estimate for one real m x n matrix, in units of m n min(m, n). A complex one counts three times.
_FLOP_FACTORS = {
    "cholesky": 1 / 3,
    "lu": 1,
    "triangular_solve": 1,
    "geqrf": 2,
    "geqp3": 2,
    "householder_product": 4,
    "ormqr": 4,
    "eigh": 5,
    "eig": 10,
    "svd": 10,
    "hessenberg": 10,
    "tridiagonal": 10,
    "schur": 30,
}
# DUCC's `thread_count` uses the pool from this many elements, unless they are a single one-dimensional transform.
_MIN_PARALLEL_ELEMENTS = 32_768


def prevent_deadlocks() -> AbstractContextManager[Any]:
    """Return a context that marks every operation that the current thread traces or dispatches inside it."""
    return set_xla_metadata(**{_MARKER: "true"} if _CAN_DEADLOCK else {})


def install_lowering_rules() -> None:
    """Wrap the CPU lowering rule of each primitive that can deadlock in this version of JAX."""
    registry: Any = mlir
    if jax.__version_info__ < (0, 11, 1):
        for primitive, entry in list(registry._platform_specific_lowerings["cpu"].items()):
            if primitive.name in _FLOP_FACTORS:
                _wrap_rule(primitive, entry, partial(_split_lapack, primitive))
    elif _CAN_DEADLOCK:
        _wrap_rule(lax.fft_p, registry._lowerings[lax.fft_p], _split_fft)


def _wrap_rule(primitive: Primitive, entry: Any, split: Callable[..., _Replacement | None]) -> None:
    """Lower a marked `primitive` as what `split(*avals, **parameters)` returns, if anything, else by `entry`."""

    def lower(context: mlir.LoweringRuleContext, *operands: Any, **parameters: Any) -> Any:
        avals: Sequence[Any] = context.avals_in
        is_static = all(isinstance(size, int) for aval in avals for size in aval.shape)
        is_marked = context.jaxpr_eqn_ctx is not None and _MARKER in (context.jaxpr_eqn_ctx.xla_metadata or {})
        if not (is_marked and is_static and (replacement := split(*avals, **parameters))):
            return entry.rule(context, *operands, **parameters)
        # A loop cannot index an explicitly sharded axis.
        replicated = [aval.update(sharding=aval.sharding.update(spec=PartitionSpec())) for aval in avals]
        return mlir.lower_fun(replacement, primitive.multiple_results)(context.replace(avals_in=replicated), *operands)

    mlir.register_lowering(primitive, lower, platform="cpu", inline=entry.inline)


def _split_lapack(primitive: Primitive, *avals: Any, **parameters: Any) -> _Replacement | None:
    shapes = [aval.shape[-2:] for aval in avals if aval.ndim == avals[0].ndim]
    # A second matrix is a right-hand side, which the first multiplies.
    flops = math.prod(shapes[-1]) * min(shapes[0]) * _FLOP_FACTORS[primitive.name]
    flops *= 3 if jnp.issubdtype(avals[0].dtype, jnp.complexfloating) else 1
    max_count = int(_MIN_PARALLEL_FLOPS // max(flops, 1))
    return _create_loop(partial(primitive.bind, **parameters), avals[0].shape[:-2], max_count)


def _split_fft(aval: Any, *, fft_type: lax.FftType, fft_lengths: tuple[int, ...]) -> _Replacement | None:
    *outer_lengths, length = fft_lengths
    if not outer_lengths:
        transform = partial(lax.fft, fft_type=fft_type, fft_lengths=fft_lengths)
        return _create_loop(transform, aval.shape[:-1], (_MIN_PARALLEL_ELEMENTS - 1) // max(length, 1))
    if math.prod(aval.shape[:-1]) * length < _MIN_PARALLEL_ELEMENTS:
        return None

    def transform_each_axis(array: Array) -> Array:
        # A real transform is on the last axis: first in the forward direction, and last in the inverse.
        is_inverse = fft_type in (lax.FftType.IFFT, lax.FftType.IRFFT)
        array = array if is_inverse else lax.fft(array, fft_type, (length,))
        for axis in range(-len(fft_lengths), -1):
            array = jnp.fft.ifft(array, axis=axis) if is_inverse else jnp.fft.fft(array, axis=axis)
        return lax.fft(array, fft_type, (length,)) if is_inverse else array

    return transform_each_axis


def _create_loop(function: Callable[..., Any], batch: tuple[int, ...], max_count: int) -> _Replacement | None:
    """Return `function` as a loop over up to `max_count` elements of `batch`, or None if one call takes them all."""
    count, max_count = math.prod(batch), max(max_count, 1)
    if count <= max_count:
        return None
    # A divisor leaves no remainder, which would be a second call to compile.
    size = next(size for size in range(max_count, 0, -1) if count % size == 0)

    def loop(*arrays: Array) -> Any:
        chunks = [array.reshape(count // size, size, *array.shape[len(batch) :]) for array in arrays]
        results = lax.map(lambda chunk: function(*chunk), chunks)
        return jax.tree.map(lambda result: result.reshape(batch + result.shape[2:]), results)

    return loop
