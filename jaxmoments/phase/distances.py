"""Signals compared up to what a power spectrum cannot see: shift, reflection and sign."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from .._core.nearest import apply_element, compute_norm, find_nearest_element, standardize_signals
from .._core.precision import cast, public, working_dtype
from .arguments import as_grid
from .constraints import invert


@public
def align(signal: Any, reference: Any) -> Float[ArrayLike, "*shape"]:
    """The shift of ±x[k] or ±x[-k] that is nearest to `reference`, in one to three dimensions.

    >>> align([-2.0, -1.0, -5.0], [1.0, 2.0, 4.0]).tolist()
    [1.0, 2.0, 5.0]
    """
    return _align(*_as_pair(signal=signal, reference=reference))


@public
def distance(a: Any, b: Any) -> Float[ArrayLike, ""]:
    """The Euclidean distance up to shift, reflection and sign: Ghosh and Rigollet, (1.3), over that larger group.

    >>> float(distance([-2.0, -1.0, -5.0], [1.0, 2.0, 4.0]))
    1.0
    """
    return _distance(*_as_pair(a=a, b=b))


def _as_pair(**signals: Any) -> list[Any]:
    first, second = (as_grid(signal, name) for name, signal in signals.items())
    if first.shape != second.shape:
        names = " and ".join(f"`{name}`" for name in signals)
        raise ValueError(f"{names} must have one shape, not {first.shape} and {second.shape}.")
    return [cast(signal, working_dtype(first, second)) for signal in (first, second)]


@jax.jit
def _align(signal: Array, reference: Array) -> Array:
    cosets = jnp.stack([signal, invert(signal)])
    # The two signs have different means, so each is a problem of its own. They share their correlations.
    correlations = _compute_correlations(*lax.stop_gradient((signal, reference)))
    signed_cosets, references = jnp.stack([cosets, -cosets]), jnp.stack([reference, reference])
    elements = find_nearest_element(
        *lax.stop_gradient((signed_cosets, references)), jnp.stack([correlations, -correlations])
    )
    candidates = jax.vmap(apply_element)(elements, signed_cosets)
    return candidates[compute_norm(lax.collapse(candidates - references, 1)).argmin()]


@jax.jit
def _distance(a: Array, b: Array) -> Array:
    return compute_norm((_align(a, b) - b).ravel())


def _compute_correlations(signal: Array, reference: Array) -> Float[Array, " elements"]:
    """Return the correlation coefficient of `reference` with each shift of `signal`, and then of its reflection."""
    axes = tuple(range(1, signal.ndim + 1))
    spectrum, target = jnp.fft.rfftn(standardize_signals(jnp.stack([signal, reference])), axes=axes)
    return jnp.fft.irfftn(jnp.stack([spectrum, spectrum.conj()]) * target.conj()[None], signal.shape, axes).ravel()
