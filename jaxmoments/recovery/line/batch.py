"""Map a solver on the line over a batch, and choose how it is differentiated."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.custom_derivatives import SymbolicZero

from ..._core.batching import map_problems
from ..._core.chunks import CPU_CHUNK
from ..._core.mixture import Mixture
from ..._core.perturbations import is_perturbed, jvp_of_perturbed
from ..._core.precision import Limits
from ..result import Recovery
from .auto import auto
from .kernel import Solver, solve_chunk
from .pair import solve_pair
from .problem import Problem
from .tangents import gauss_tangents

# Reverse mode keeps the mixtures of up to this many input bytes. For more it finds them again, chunk by chunk.
KEPT_BYTES = 2**27
# From this many moments, a smaller chunk gains more by staying in cache and by waiting less for its slowest problem
# than it loses in starting operations. LLVM would unroll the loops of a still smaller one, and compile slowly.
MANY_MOMENTS, SMALL_CHUNK = 10, 56
# A refit takes as many steps as the slowest problem of its chunk, at any size.
REFIT_CHUNK = 40


def solve_batch(moments: Array, noise: Array | None, *ends: Array, solver: Solver, k: int, limits: Limits) -> Recovery:
    """Recover every problem. `ends` are those of the support, if there is one."""

    def kernel(moments: Array, *rest: Array) -> tuple[Array, ...]:
        bounds, ends = (None, rest) if noise is None else (rest[0], rest[1:])
        problem = Problem(moments, bounds, ends or None, limits.tiny, limits.eps)
        return solve_chunk(solver, problem, k, must_match=solver is auto and noise is not None)

    vectors = [moments] if noise is None else [moments, jnp.broadcast_to(noise, (*noise.shape[:-1], moments.shape[-1]))]
    if solver is auto and noise is None and moments.shape[-1] == 2 * k:
        results = _solve_gauss(kernel, k, limits.eps, vectors, ends)
    else:
        results = _solve(kernel, k, vectors, ends, REFIT_CHUNK if solver is auto else None)
    locations, weights, residual, status, rank = results
    return Recovery(Mixture(locations, weights), status, residual, rank)


def _solve(
    kernel: Callable[..., Any], k: int, vectors: list[Array], ends: tuple[Array, ...], chunk: int | None = None
) -> list[Array]:
    spikes, number = ShapeDtypeStruct((k,), vectors[0].dtype), ShapeDtypeStruct((), vectors[0].dtype)
    count = ShapeDtypeStruct((), np.int32)
    chunk = chunk or (CPU_CHUNK if vectors[0].shape[-1] < MANY_MOMENTS else SMALL_CHUNK)
    return map_problems(kernel, vectors, ends, (spikes, spikes, number, count, count), chunk=chunk)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _solve_gauss(kernel: Callable[..., Any], k: int, rounding: float, vectors: Any, ends: Any) -> list[Array]:
    return _solve(partial(solve_pair, kernel, rounding) if k == 2 else kernel, k, vectors, ends)


@partial(_solve_gauss.defjvp, symbolic_zeros=True)
def _solve_gauss_jvp(kernel: Callable[..., Any], k: int, rounding: float, primals: Any, tangents: Any) -> Any:
    """A short cut past the solver's own derivative, for when only the moments move."""
    ([moments], ends), ([change], moves) = primals, tangents
    if is_perturbed(moves):
        return jvp_of_perturbed(partial(_solve, kernel, k), primals, tangents)

    def solving_again(moments: Array, change: Array, *ends: Array) -> tuple[Array, Array]:
        return gauss_tangents(*kernel(moments, *ends)[:2], change, *ends)

    results = _solve_gauss(kernel, k, rounding, *primals)
    spikes = (ShapeDtypeStruct((k,), moments.dtype),) * 2
    if moments.nbytes > KEPT_BYTES:
        pushed = map_problems(solving_again, (moments, change), ends, spikes)
    else:
        pushed = map_problems(gauss_tangents, (*results[:2], change), ends, spikes)
    return results, [*pushed, *(SymbolicZero(jax.typeof(result).to_tangent_aval()) for result in results[2:])]
