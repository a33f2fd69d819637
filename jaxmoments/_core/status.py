"""How a solver reports the outcome of each problem."""

import enum
import warnings
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


class Status(enum.IntEnum):
    """The outcome of one problem. Results hold these as an integer array: compare with `status == Status.OK`."""

    OK = 0
    INCONSISTENT = 1
    NOT_CONVERGED = 2
    INVALID_INPUT = 3

    @classmethod
    def _missing_(cls, value: Any) -> "Status | None":
        """One problem's status is an array with no axes, which from Python 3.12 an enum does not look up."""
        return next((status for status in cls if np.ndim(value) == 0 and value == status.value), None)

    @property
    def message(self) -> str:
        """What happened, and what to try."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "The result is valid.",
    Status.INCONSISTENT: (
        "No k spikes on the support lie within `noise` of the input, so the result is a valid mixture nearby. "
        "Check that the moments start with the mass, M_0. Then raise `noise` or `k`, or widen the support."
    ),
    Status.NOT_CONVERGED: (
        "An iteration limit or the limit of precision was reached, so the result is the best iterate. "
        "Try float64 or the default method, or raise the solver's limits, such as its steps, tolerance or sparsity. "
        "For a recovery, check that `noise` bounds the errors, give the support, or try another `k`."
    ),
    Status.INVALID_INPUT: (
        "The input is not finite or is out of range, so the result is NaN. "
        "Look for NaN, infinity, a negative mass, negative noise or an empty support."
    ),
}


def status_of(valid: ArrayLike, converged: ArrayLike, refuted: ArrayLike = False) -> Array:
    """The status of each problem."""
    status = jnp.where(refuted, Status.INCONSISTENT, jnp.where(converged, Status.OK, Status.NOT_CONVERGED))
    return jnp.where(valid, status, Status.INVALID_INPUT).astype(jnp.int32)


class StatusWarning(RuntimeWarning):
    """A direct call returned a status other than `Status.OK`."""


def warn_of_failures(status: ArrayLike, stacklevel: int) -> None:
    """Warn once, with a count for each status other than `OK`."""
    codes = np.asarray(status)
    if not np.count_nonzero(codes):
        return
    counts = {failure: np.count_nonzero(codes == failure) for failure in Status if failure}
    lines = [f"{n} of {codes.size} problems: {failure.name}. {failure.message}" for failure, n in counts.items() if n]
    warnings.warn("\n".join(lines), StatusWarning, stacklevel=stacklevel + 1)
