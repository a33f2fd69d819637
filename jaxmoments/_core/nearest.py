"""The group element that maps a signal nearest to a reference, for groups that contain every cyclic shift.

Correlations rank all elements at once, but resolve a distance only to √ε of the norm. Elements whose correlations tie
are compared by their residuals, in a branch-and-bound search.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .binary import unit_of

# A bound on the rounding error of a correlation coefficient, in epsilons per FFT stage.
_CORRELATION_ERROR = 16
# The search stops after this many residual entries, but not before this many iterations. That covers every element up
# to length 4,096, and keeps a longer periodic signal from taking quadratic time.
_MAX_RESIDUAL_ENTRIES, _MIN_ITERATION_LIMIT = 2**25, 16


class _SearchState(NamedTuple):
    element: Int[Array, " batch"]  # The best one so far.
    distance: Float[Array, " batch"]  # Of `element`.
    lower_bounds: Float[Array, "batch elements"]  # On each distance. Infinite once an element is evaluated or excluded.
    candidate: Int[Array, " batch"]  # The element to evaluate next.
    iteration: Int[Array, " batch"]


def standardize_signals(signals: Float[Array, "batch *shape"]) -> Float[Array, "batch *shape"]:
    """Return `signals` with mean 0 and norm 1. A constant signal becomes 0."""
    rows = lax.collapse(signals, 1)
    # Subtracting an entry first keeps the rounding error of the mean small, however large the offset is.
    rows = rows - rows[:, :1]
    rows = rows - rows.mean(1, keepdims=True)
    norms = compute_norm(rows)[:, None]
    return (rows / jnp.where(norms == 0, 1, norms)).reshape(signals.shape)


def compute_norm(vectors: Float[Array, "*batch size"]) -> Float[Array, "*batch"]:
    """Return the Euclidean norm along the last axis, without overflow or underflow. Its gradient at 0 is 0."""
    scale = unit_of(abs(vectors).max(-1))
    squared = ((vectors / scale[..., None]) ** 2).sum(-1)
    # The derivative of the square root is infinite at 0.
    return jnp.where(squared == 0, 0, scale * jnp.sqrt(jnp.where(squared == 0, 1, squared)))


def apply_element(element: Int[Array, ""], cosets: Float[Array, "cosets *shape"]) -> Float[Array, "*shape"]:
    """Return x[k + shift] for x = `cosets[index]`, where `element` is the flat index of (index, *shift)."""
    index, *shift = jnp.unravel_index(element, cosets.shape)
    return jnp.roll(cosets[index], -jnp.stack(shift), range(len(shift)))


def find_nearest_element(
    cosets: Float[Array, "batch cosets *shape"],
    references: Float[Array, "batch *shape"],
    correlations: Float[Array, "batch elements"],
) -> Int[Array, " batch"]:
    """Return, for each reference, the element for which `apply_element` gives the nearest signal.

    Args:
        cosets: the signals whose shifts make up the orbit, such as a signal and its reflection. They share one mean.
        references: the signals to approach.
        correlations: the inner product of each orbit element with the reference, after `standardize_signals`.
    """
    size, epsilon = math.prod(references.shape[1:]), jnp.finfo(correlations.dtype).eps
    tolerance = _CORRELATION_ERROR * size.bit_length() * epsilon
    highest = correlations.max(1, keepdims=True)
    # The squared distance grows with 1 - `highest`. Ties that change it by less than √ε of itself need no search.
    is_tied = (correlations >= highest - tolerance) & (epsilon**0.5 * (1 - highest) < tolerance)
    is_tied &= is_tied.sum(1, keepdims=True) > 1
    max_iterations = max(_MIN_ITERATION_LIMIT, _MAX_RESIDUAL_ENTRIES // size)

    def is_unfinished(state: _SearchState) -> Bool[Array, ""]:
        return ((state.iteration < max_iterations) & (state.lower_bounds.min(1) < state.distance)).any()

    best = correlations.argmax(1).astype(jnp.int32)
    infinity = jnp.full_like(highest[:, 0], jnp.inf)
    initial = _SearchState(best, infinity, jnp.where(is_tied, 0, infinity[:, None]), best, jnp.zeros_like(best))
    step = jax.vmap(_evaluate_candidate)
    return lax.while_loop(is_unfinished, lambda state: step(state, cosets, references), initial).element


def _evaluate_candidate(state: _SearchState, cosets: Array, reference: Array) -> _SearchState:
    """Compute one candidate's distance, and raise the lower bounds of all others, for one problem."""
    residual = (apply_element(state.candidate, cosets) - reference).ravel()
    # The mean is the same for every element, and would hide the differences between them.
    offset = residual.mean()
    distance = compute_norm(residual - offset)
    is_better = (state.lower_bounds[state.candidate] < state.distance) & (distance < state.distance)

    # An element's absolute residual at one entry is a lower bound on its distance. Other wrong elements mostly fail
    # where this one is too high or too low, so the iterations alternate between those entries.
    index = jnp.where(state.iteration % 2 == 0, residual, -residual).argmax()
    entries = jax.vmap(lambda signal: apply_element(index, signal[None]))(cosets)
    errors = abs(entries.ravel() - reference.ravel()[index] - offset)
    lower_bounds = jnp.maximum(state.lower_bounds, errors).at[state.candidate].set(jnp.inf)
    return _SearchState(
        jnp.where(is_better, state.candidate, state.element),
        jnp.where(is_better, distance, state.distance),
        lower_bounds,
        lower_bounds.argmin().astype(jnp.int32),
        state.iteration + 1,
    )
