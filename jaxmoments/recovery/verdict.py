"""How every recovery judges its input and reports its status."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from .._core.status import status_of

# `OK` from the default method with `noise` means that every moment is within this many times its error bound.
MAX_RESIDUAL = 10
# Iterations end at this many, which leaves room for the rounding of what follows them.
TARGET_RESIDUAL = 8


def exceeds_bound(residuals: Array, error_bounds: Array) -> Array:
    """Return which absolute residuals are too large for `OK`, or are NaN."""
    return ~(residuals <= MAX_RESIDUAL * error_bounds)


def faults_in(moments: Array, noise: Array | None) -> Array:
    """Which moments are not finite or have a bound that is not valid."""
    return ~jnp.isfinite(moments) if noise is None else ~(jnp.isfinite(moments) & jnp.isfinite(noise) & (noise >= 0))


def judged(results: Sequence[Array], valid: Array, refuted: Array, converged: Array | bool) -> tuple[Array, ...]:
    """The results, with NaN for invalid input, and then the status."""
    return *(jnp.where(valid, result, jnp.nan) for result in results), status_of(valid, converged, refuted)
