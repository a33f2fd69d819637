"""The precision rule, applied once, around the outermost public call.

With JAX's 64-bit mode on, a computation follows its input's dtype. With it off, a direct call on NumPy arrays or
lists runs in float64 and returns NumPy arrays, because the caller's next operation would truncate a float64 JAX array.
Under a caller's transform the mode cannot safely change, so the computation follows the tracers.
A platform without IEEE float64 computes in float32 in either mode.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from .deadlocks import install_lowering_rules, prevent_deadlocks
from .sharding import default_platform
from .status import warn_of_failures

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Arguments cannot show whether a call is direct, because constants under `jit` are not tracers.
with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()

# Whether the direct call in progress turned 64-bit mode on; None outside one.
_widened: ContextVar[bool | None] = ContextVar("widened", default=None)

_NARROWER = {"g": np.float64, "G": np.complex128}

# Every public function imports this module, so the rules are in place before its first call.
install_lowering_rules()


def is_direct() -> bool:
    """Whether no JAX transform is tracing this call."""
    return get_opaque_trace_state() == _UNTRACED


def has_float64(platform: str) -> bool:
    """Return whether `platform` has IEEE float64. A TPU emulates float64, with less range and precision."""
    return platform != "tpu"


def public(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Give a public function the precision rule, the deadlock guard, and one warning if an eager call fails."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if _widened.get() is not None or not is_direct():
            with prevent_deadlocks():
                return function(*args, **kwargs)
        widen = not jax.enable_x64.value and _from_host((args, kwargs)) and has_float64(default_platform())
        token = _widened.set(widen)
        try:
            with prevent_deadlocks():
                if widen:
                    with jax.enable_x64(True):
                        result = jax.tree.map(_to_host, function(*args, **kwargs))
                else:
                    result = function(*args, **kwargs)
        finally:
            _widened.reset(token)
        if hasattr(result, "status"):
            warn_of_failures(result.status, stacklevel=2)  # pyright: ignore[reportAttributeAccessIssue]
        return result

    return call


def as_array(value: Any, name: str) -> jax.Array | np.ndarray:
    """`value` as a numeric array. Host data stay on the host, where 32-bit mode cannot truncate them."""
    # The usual cases come first, since the checks are much of the time of a small call.
    if type(value) in (float, int):
        value = np.asarray(value)
    if (type(value) is np.ndarray and value.dtype.char in "dflq") or isinstance(value, jax.Array):
        return value
    if np.ma.is_masked(value):
        raise ValueError(f"`{name}` has masked entries. Drop them, or fill them with NaN.")
    try:
        array = np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)
    except ValueError as error:
        raise ValueError(f"`{name}` must be a rectangular array of numbers.") from error
    if array.dtype.kind not in "biufc" and not jnp.issubdtype(array.dtype, jnp.floating):
        raise ValueError(f"`{name}` must hold numbers, not {array.dtype}. Convert it with `numpy.array(..., float)`.")
    # JAX has no extended precision.
    return array.astype(_NARROWER[array.dtype.char]) if array.dtype.char in _NARROWER else array


def as_real(value: Any, name: str) -> jax.Array | np.ndarray:
    """`as_array`, for an argument that must not be complex."""
    array = as_array(value, name)
    if array.dtype.kind == "c":
        raise ValueError(f"`{name}` must be real, not {array.dtype}.")
    return array


def working_dtype(*arrays: jax.Array | np.ndarray) -> np.dtype:
    """The float or complex dtype in which to compute on `arrays`: at least float32, and the widest for integers."""
    widened = bool(_widened.get()) and any(isinstance(array, np.ndarray) for array in arrays)
    wide = jax.enable_x64.value and has_float64(default_platform())
    return _promoted(wide, widened, *(array.dtype for array in arrays))


@functools.cache
def _promoted(wide: bool, widened: bool, *dtypes: np.dtype) -> np.dtype:
    widest = np.dtype(np.float64 if wide else np.float32)
    inexact = [dtype for dtype in dtypes if dtype.kind not in "biu"] or [widest]
    dtype = np.result_type(np.float32, *inexact, *[widest] * widened)
    return dtype if wide else np.dtype(np.complex64 if dtype.kind == "c" else np.float32)


def cast(array: jax.Array | np.ndarray, dtype: np.dtype) -> Any:
    """`array` in `dtype`, ready to be passed to a compiled function."""
    if isinstance(array, np.ndarray) and is_direct():
        return array.astype(dtype, copy=False)
    # A NumPy array that a trace captures bare breaks later traces in the other 64-bit mode.
    return array if isinstance(array, jax.Array) and array.dtype == dtype else jnp.asarray(array, dtype)


class Limits(NamedTuple):
    """The relative spacing of a set of floats, and the least that keeps it."""

    eps: float
    tiny: float


def limits(array: jax.Array | np.ndarray, dtype: np.dtype) -> Limits:
    """The limits that `array`'s values have been through, once they have been cast to `dtype`."""
    return _coarsest(dtype if array.dtype.kind in "biu" else array.dtype, dtype)


@functools.cache
def _coarsest(*dtypes: np.dtype) -> Limits:
    return Limits(*(max(float(getattr(jnp.finfo(dtype), name)) for dtype in dtypes) for name in Limits._fields))


def _from_host(arguments: Any) -> bool:
    """Whether the arguments include host data, or at least no JAX array whose precision the caller has chosen."""
    leaves = jax.tree.leaves(arguments, is_leaf=lambda node: isinstance(node, list))
    if any(isinstance(leaf, list) or (isinstance(leaf, np.ndarray) and leaf.dtype.kind in "fc") for leaf in leaves):
        return True
    return not any(isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.inexact) for leaf in leaves)


def _to_host(leaf: Any) -> Any:
    return np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf
