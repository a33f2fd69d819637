"""Give a study its own 64-bit mode, without upsetting the caller's programs.

While any program holds a NumPy array, JAX gives that array the same precision in every other program, which then
crashes or loses digits. So the programs that hold a trial's arrays must go whenever the mode changes.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import numpy as np

from .._core.sharding import default_platform
from .programs import forget_programs
from .references import find_references

_WIDE = ("float64", "complex128", "int64", "uint64")


@contextmanager
def precision(dtype: np.dtype, trial: Callable[..., Any], platform: str) -> Iterator[None]:
    """The 64-bit mode of `dtype`, in which `trial` can be traced for `platform`."""
    wide = dtype == np.float64
    references = [] if wide == jax.enable_x64.value else find_references(trial)
    arrays = [value for value in references if type(value) is np.ndarray and value.dtype.name in _WIDE]
    try:
        # The functions that the trial calls take their precision from the default platform.
        with jax.enable_x64(wide), nullcontext() if platform == default_platform() else jax.default_device(platform):
            _release(arrays)
            yield
    finally:
        _release(arrays)


def _release(arrays: list[np.ndarray]) -> None:
    if _held(arrays):
        gc.collect()
    if _held(arrays):
        forget_programs()
        jax.clear_caches()
        gc.collect()


def _held(arrays: list[np.ndarray]) -> bool:
    """Whether a program of the other mode holds one of the arrays."""
    constants = jax.make_jaxpr(lambda: arrays)().consts if arrays else []
    return any((constant.dtype.name in _WIDE) != jax.enable_x64.value for constant in constants)
