"""Checks of the arguments that the alignment functions share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from .._core.precision import as_array, as_real, cast, is_direct, working_dtype
from .._core.rows import Rows

# The longest signal for which L × L matrices are formed and factorised.
MAX_LENGTH = 4096


def as_shaped(value: Any, name: str, shape: str, rank: int | None) -> Any:
    """`value` as a real array with `rank` axes, none empty. A `rank` of None means one, after any batch axes."""
    array = as_real(value, name)
    if array.ndim != (rank or max(array.ndim, 1)) or 0 in array.shape[-(rank or 1) :]:
        raise ValueError(f"`{name}` must have shape {shape} and not be empty, but has shape {array.shape}.")
    return value if isinstance(value, np.memmap) else array


def as_signals(*, batched: bool = False, **signals: Any) -> list[Any]:
    """Named signals of one length, in their working dtype."""
    shape, rank = ("(..., L)", None) if batched else ("(L,)", 1)
    arrays = [as_shaped(signal, name, shape, rank) for name, signal in signals.items()]
    names, lengths = " and ".join(f"`{name}`" for name in signals), [array.shape[-1] for array in arrays]
    if len(set(lengths)) > 1:
        raise ValueError(f"{names} must have one length, not {lengths}.")
    batches = [array.shape[:-1] for array in arrays]
    try:
        np.broadcast_shapes(*batches)
    except ValueError:
        raise ValueError(f"The batch axes of {names} must broadcast, but are {batches}.") from None
    dtype = working_dtype(*arrays)
    return [cast(array, dtype) for array in arrays]


def as_rows(observations: Any, signal: Any = None, name: str = "signal") -> tuple[Rows, Any]:
    """The observations, and a signal of their length if there is one, in their working dtype."""
    table = as_shaped(observations, "observations", "(n, L)", 2)
    if signal is None:
        return Rows.of(table, working_dtype(table)), None
    signal = as_shaped(signal, name, "(L,)", 1)
    if len(signal) != table.shape[1]:
        raise ValueError(f"`{name}` has length {len(signal)}, but the rows of `observations` have {table.shape[1]}.")
    dtype = working_dtype(table, signal)
    return Rows.of(table, dtype), cast(signal, dtype)


def as_sigma(sigma: Any, dtype: np.dtype, *, allow_zero: bool = False) -> Any:
    """The noise level as a scalar in `dtype`. Its value is checked unless it is traced."""
    sigma = as_array(sigma, "sigma")
    if sigma.ndim or sigma.dtype.kind == "c":
        raise ValueError(f"`sigma` must be a real scalar, not {sigma.dtype}{list(sigma.shape)}. Use `jax.vmap`.")
    if is_direct():
        value = float(sigma)
        if not (0 < value < np.inf or (allow_zero and value == 0)):
            raise ValueError(f"`sigma` must be finite and {'at least 0' if allow_zero else 'positive'}, not {value}.")
    return cast(sigma, dtype)


def check_length(value: Any, name: str, axis: int) -> None:
    """Raise if `axis` of `value` is too long for L × L matrices. Call it before any conversion, which may copy."""
    if isinstance(value, Sequence) and value and axis:
        return check_length(value[0], name, axis - 1)
    shape = (len(value),) if isinstance(value, Sequence) else getattr(value, "shape", ())
    if len(shape) == axis + 1 and (length := shape[axis]) > MAX_LENGTH:
        raise ValueError(f"`{name}` has length {length}, and the limit is {MAX_LENGTH}. Resample it, or transpose it.")


def as_host_signal(signal: Any, name: str = "signal") -> Float[np.ndarray, " L"]:
    """A finite signal or a mask, in float64."""
    array = np.asarray(as_shaped(signal, name, "(L,)", 1), np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"`{name}` must be finite.")
    return array
