"""Compile a batched function, and give a direct call what only an outermost call can have."""

import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .deadlocks import prevent_deadlocks
from .precision import is_direct
from .sharding import default_devices, default_platform

# XLA stays with 256-bit vectors unless told, and its default level 3 takes a sixth longer to make code that is no
# faster. JAX takes options only on an outermost `jit`, so a caller's own must be given them.
COMPILER_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": 2}

# On a CPU, a chunk loop keeps to one core and JAX copies NumPy input. Input of more than a few blocks goes block by
# block, which gives every core work and keeps the copies in cache. Smaller blocks cost more in dispatch.
BLOCK_BYTES, FEW_BLOCKS, FEW_LIGHT_BLOCKS = 2**20, 2, 24
# From this many blocks, ones of twice the size still share out evenly, and save a tenth of the time.
MANY_BLOCKS = 8
# Results start at a multiple of this. XLA then adopts them without a copy, and Linux can fill them in huge pages.
ALIGNMENT = 2**21


def cores() -> int:
    """How many cores this process may use, which under a scheduler such as SLURM is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def bind_thread_settings(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` for a worker thread, with the caller's 64-bit mode and default device, and the deadlock guard.

    JAX's settings are thread-local, and a call under other settings compiles again.
    """
    is_x64, device = jax.enable_x64.value, jax.default_device.value

    def call(*args: Any) -> Any:
        with jax.enable_x64(is_x64), jax.default_device(device), prevent_deadlocks():
            return function(*args)

    return call


class Compiled:
    """`function(*arrays, **settings)`, compiled once for each shape and each value of the keyword-only settings.

    Without a list of `settings`, whatever is not an array is one.
    """

    def __init__(self, function: Callable[..., Any], settings: tuple[str, ...] | None = None) -> None:
        jit: Any = eqx.filter_jit if settings is None else partial(jax.jit, static_argnames=settings)
        self._nested, self._outermost = jit(function), jit(function, compiler_options=COMPILER_OPTIONS)

    def __call__(self, *arrays: Any, **settings: Any) -> Any:
        return (self._outermost if is_direct() else self._nested)(*arrays, **settings)

    def in_blocks(self, batch: tuple[int, ...], *arrays: Any, light: bool = False, **settings: Any) -> Any:
        """The same, on all cores. Results have the leading axes `batch`; arrays are scalars or have as many.

        A `light` function takes about as long as a copy of its data, so only large input gains from blocks.
        """
        if math.prod(batch) > 1 and is_direct():
            leaves = jax.tree.leaves(arrays)
            blocks = sum(leaf.nbytes for leaf in leaves) / BLOCK_BYTES
            few = FEW_LIGHT_BLOCKS if light else FEW_BLOCKS
            if blocks > few and default_platform() == "cpu" and all(map(_is_on_host, leaves)):
                blocks /= 2 if blocks >= MANY_BLOCKS else 1
                return _in_blocks(partial(self._outermost, **settings), batch, arrays, blocks)
        return self(*arrays, **settings)


def _is_on_host(array: Any) -> bool:
    """Whether NumPy can view the array, and the result may lie on the default device."""
    return not isinstance(array, jax.Array) or array.devices() == {default_devices()[0]}


def _in_blocks(function: Callable[..., Any], batch: tuple[int, ...], arrays: Any, blocks: float) -> Any:
    axis, arrays = int(np.argmax(batch)), jax.tree.map(np.asarray, arrays)
    length = batch[axis]
    # A power of two, so that batches of different lengths share one compilation. The last overlaps the one before.
    block = 2 ** max(0, math.floor(math.log2(length / blocks)))
    starts = [*range(0, length - block, block), length - block]
    results, first = [], threading.Lock()

    def solve(start: int) -> None:
        window = (slice(None),) * axis + (slice(start, start + block),)
        parts = function(*jax.tree.map(lambda a: a[window] if a.ndim and a.shape[axis] > 1 else a, arrays))
        with first:
            if not results:
                results.append(jax.tree.map(lambda p: aligned_empty(batch + p.shape[len(batch) :], p.dtype), parts))
        for result, part in zip(jax.tree.leaves(results), jax.tree.leaves(parts), strict=True):
            result[window] = part

    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(bind_thread_settings(solve), starts))
    return jax.device_put(results[0])


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An uninitialised array that XLA can adopt without a copy."""
    size = math.prod(shape) * dtype.itemsize
    buffer = np.empty(size + ALIGNMENT, np.uint8)
    return buffer[-buffer.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)
