"""Move an estimate until its moments match the input, by Levenberg-Marquardt steps in its canonical moments.

The solutions lie along a narrow, curved valley. So every step is accepted, even one that raises the residual, and the
damping controls the step length instead. The usual acceptance test takes about three times as many steps.
Residuals are in units of each moment's error bound.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..._core.iteration import iterate_while_active, repeat_step
from ..._core.maximize import implicit
from ..._core.storing import store
from ..._core.unrolled import combine_rows, largest, row_index, total
from ...linalg.gauss import Jacobi
from ...linalg.triangular import add_diagonal, factor_definite
from ..verdict import TARGET_RESIDUAL
from .canonical import Canonical, compute_jacobian, compute_moments, convert_to_canonical, convert_to_jacobi
from .problem import Interval, Problem

# The ridge starts at this fraction of the residual's norm. The minimum keeps the steps from fitting the noise.
INITIAL_RIDGE, MIN_RIDGE = 0.05, 3
# The ridge is then scaled, within these limits, by the length of the last step over `STEP_LENGTH`.
RIDGE_FACTORS, STEP_LENGTH = (0.05, 4), 0.3
# A step is measured in the log odds of each canonical moment p, weighted by p (1 - p) or this, whichever is larger.
# A low weight lets p leave 0 or 1 quickly. A high one keeps the tiny p of a heavy tail from changing too much.
MIN_METRIC = 0.02
# Solves with one Jacobian. The later ones correct for the curvature of the valley, for an eighth of a step each.
SOLVES_PER_STEP = 3
# A solve leaves a canonical moment at least this fraction of its distance to 0 and to 1.
MIN_REMAINING_FRACTION = 0.1
# An iterate is a least-squares fit once the ridge, and the change in the sum of squares, are this small beside it.
STATIONARY_TOLERANCE = 1e-3
# The search ends after so many steps, or so many in a row that do not lower the best norm to this fraction.
MAX_STEPS, MAX_STALLED_STEPS, PROGRESS_FACTOR = 64, 16, 0.9


class _Target(NamedTuple):
    """Moments of unit mass, the reciprocals of their error bounds, and the interval that holds the atoms.

    Sums of squared residuals that differ by less than `resolution` do not tell two iterates apart.
    """

    moments: Float[Array, "order batch"]
    weights: Float[Array, "order batch"]
    interval: Interval
    resolution: Float[Array, " batch"]

    def compute_residuals(self, moments: Float[Array, "order batch"]) -> Float[Array, "order-1 batch"]:
        """Return the residuals of all moments but the mass, which is matched exactly."""
        return store(((self.moments - moments) * self.weights)[1:])

    def measure_residuals(self, moments: Float[Array, "order batch"]) -> tuple[Array, Array]:
        """Return the Euclidean norm and the maximum norm of the residuals."""
        residuals = self.compute_residuals(moments)
        return store((_compute_root(total(residuals * residuals)), largest(abs(residuals))))


class _Iterate(NamedTuple):
    """Canonical moments, the moments that they give, and the ridge for the next step."""

    canonical: Canonical
    moments: Float[Array, "order batch"]
    ridge: Float[Array, " batch"]


class _Best(NamedTuple):
    """The best iterate, the norm of its residuals, whether none exceeds the tolerance, and the steps that led to it."""

    canonical: Canonical
    norm: Float[Array, " batch"]
    is_matched: Bool[Array, " batch"]
    step_count: Int[Array, " batch"]


class _Search(NamedTuple):
    """The current and the best iterate, the least norm of any, and the counters that end the search."""

    iterate: _Iterate
    best: _Best
    min_norm: Float[Array, " batch"]
    step_count: Int[Array, " batch"]
    stall_count: Int[Array, " batch"]
    active: Bool[Array, " batch"]


def refit_moments(
    problem: Problem, start: Jacobi, interval: Interval, max_rank: Array | int
) -> tuple[Jacobi, Bool[Array, " batch"]]:
    """Return `start` or a Jacobi matrix that fits `problem` better, and whether it is within `TARGET_RESIDUAL`.

    With more than 2k moments, the steps go on to the least-squares fit, and the flag is false. Derivatives are those of
    the steps taken.

    Args:
        problem: the moments and their error bounds.
        start: the estimate, whose nodes lie in `interval`.
        interval: a bounded part of the support, which the nodes stay in.
        max_rank: the most nodes that the result may have, and that `start` has.
    """
    mass, order, k = problem.moments[0], len(problem.moments), len(start.alpha)
    errors, roundings = store((problem.errors, replace(problem, noise=None).errors))
    # Computing moment t rounds about t times.
    resolution = 1 + total((t * ratio) ** 2 for t, ratio in enumerate(lax.stop_gradient(roundings / errors)))
    target = store(_Target(problem.moments / mass, mass / errors, interval, resolution))
    canonical = convert_to_canonical(start, interval)
    canonical = jnp.where(row_index(canonical) % k < max_rank, canonical, 0)
    moments = compute_moments(start, order)
    norm, max_residual = target.measure_residuals(moments)
    first = _Iterate(canonical, moments, jnp.maximum(INITIAL_RIDGE * norm, MIN_RIDGE))

    # No residual is within a negative tolerance.
    zero, tolerance = jnp.zeros(mass.shape, jnp.int32), TARGET_RESIDUAL if order == 2 * k else -1
    best = _Best(canonical, norm, max_residual <= tolerance, zero)
    search = _Search(first, best, norm, zero, zero, jnp.isfinite(norm) & ~best.is_matched)
    advance = partial(_advance_search, lax.stop_gradient(target), tolerance)
    best = iterate_while_active(advance, lambda search: search.active, lax.stop_gradient(search)).best
    canonical = implicit(best.canonical, _repeat_steps, (first, target), best.step_count)
    return optax.tree.where(best.step_count > 0, convert_to_jacobi(canonical, interval), start), best.is_matched


def _repeat_steps(inputs: tuple[_Iterate, _Target], step_counts: Int[Array, " batch"]) -> Canonical:
    return repeat_step(_take_step, *inputs, step_counts, MAX_STEPS).canonical


def _advance_search(target: _Target, tolerance: float, search: _Search) -> _Search:
    """Take a step, keep the iterate if it is the best, and stop once no residual exceeds `tolerance`."""
    iterate, step_count = _take_step(search.iterate, target), search.step_count + 1
    norm, max_residual = target.measure_residuals(iterate.moments)
    increase, is_matched = norm**2 - search.min_norm**2, max_residual <= tolerance
    is_better = norm**2 < search.best.norm**2 + target.resolution
    if tolerance > 0:
        # Where the high moments cannot be matched, the mean and the variance are not to be traded for them.
        is_better &= largest(abs(target.compute_residuals(iterate.moments)[:2])) <= tolerance
    best = optax.tree.where(is_matched | is_better, _Best(iterate.canonical, norm, is_matched, step_count), search.best)
    is_undamped = search.iterate.ridge <= jnp.maximum(STATIONARY_TOLERANCE * norm, MIN_RIDGE)
    is_stationary = is_undamped & (abs(increase) < target.resolution + STATIONARY_TOLERANCE * norm**2)
    stall_count = jnp.where(norm < PROGRESS_FACTOR * search.min_norm, 0, search.stall_count + 1)
    is_exhausted = ~jnp.isfinite(norm) | (stall_count >= MAX_STALLED_STEPS) | (step_count >= MAX_STEPS)
    active = ~(is_matched | is_stationary | is_exhausted)
    return _Search(iterate, best, jnp.minimum(norm, search.min_norm), step_count, stall_count, active)


def _take_step(iterate: _Iterate, target: _Target) -> _Iterate:
    """Solve `SOLVES_PER_STEP` times with one Jacobian, and choose the next ridge."""
    eps = float(jnp.finfo(iterate.ridge.dtype).eps)
    # The unknowns are changes in log odds, so a canonical moment of exactly zero stays zero.
    variances = store(iterate.canonical * (1 - iterate.canonical))
    jacobian = compute_jacobian(iterate.canonical, target.interval, iterate.moments, target.weights)
    metric = store(jnp.maximum(variances, MIN_METRIC))
    solve_least_squares = _factor_least_squares(jacobian, iterate.ridge**2 * metric)

    def solve(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], Array]:
        canonical, moments, total_change, max_length = state
        change = solve_least_squares(target.compute_residuals(moments), total_change)
        length = store(_compute_root(total(metric * change * change)))
        low = jnp.where(variances > 0, jnp.maximum(MIN_REMAINING_FRACTION * canonical, eps**2), 0)
        high = jnp.minimum(1 - MIN_REMAINING_FRACTION * (1 - canonical), 1 - eps)
        # A correction that is longer than the one before would diverge.
        canonical = store(jnp.clip(canonical + jnp.where(length < max_length, variances * change, 0), low, high))
        moments = compute_moments(convert_to_jacobi(canonical, target.interval), len(moments))
        return (canonical, moments, total_change + change, jnp.minimum(length, max_length)), length

    state = iterate.canonical, iterate.moments, jnp.zeros_like(variances), jnp.full_like(iterate.ridge, jnp.inf)
    (canonical, moments, *_), lengths = lax.scan(solve, state, length=SOLVES_PER_STEP)
    ridge = iterate.ridge * jnp.clip(lengths[0] / STEP_LENGTH, *RIDGE_FACTORS)
    return _Iterate(canonical, moments, jnp.maximum(ridge, MIN_RIDGE))


def _factor_least_squares(
    rows: Float[Array, "equations unknowns batch"], damping: Float[Array, "unknowns batch"]
) -> Callable[[Array, Array], Array]:
    """Return the function from b and x₀ to the x that minimizes ‖rows x - b‖² + Σ damping (x₀ + x)².

    Normal equations take as few steps here as an orthogonal factorization, at half the cost. The directions that they
    lose are those in which a step would be too long anyway.
    """
    # Rounding can leave the matrix short of definite by about this much.
    damping = store(damping + len(damping) * jnp.finfo(damping.dtype).eps * combine_rows(rows, rows))

    def compute_block(start: int, stop: int) -> Array:
        return add_diagonal(total(row[start:stop, None] * row[start:] for row in rows), damping[start:])

    def multiply(x: Array) -> Array:
        return combine_rows(rows, store(combine_rows(rows.swapaxes(0, 1), x))) + damping * x

    solve = factor_definite(compute_block, multiply, len(damping))
    return lambda b, offset: solve(store(combine_rows(rows, b) - damping * offset))


def _compute_root(square: Array) -> Array:
    """Return the square root, with a finite derivative at zero."""
    return jnp.sqrt(square + float(jnp.finfo(square.dtype).tiny) ** 0.25)
