"""The default solver on the line: the Gauss rule of a Jacobi matrix estimated from the moments."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..._core.domains import confine
from ..._core.storing import store
from ..._core.unrolled import largest, reciprocal, row_index
from ...linalg.gauss import Jacobi, gauss_rule
from .denoise import likely_errors
from .problem import Interval, Problem, Solution
from .refit import refit_moments
from .shrinkage import shrunk
from .wheeler import BRIEFLY_UNROLLED, UNROLLED, Resolved, count_rank, resolved

# The share of the noise that the second estimate assumes to be left after denoising. Tuned with `shrinkage`.
NOISE_LEFT = 0.095
# Spikes may lie beyond the farthest one seen by so much that their top moment is e ** MARGIN times as large.
MARGIN = 2.1
# The refit may move an atom this many times as far, in case that bound is too low.
REFIT_RADIUS_FACTOR = 2
# Denoising moves no moment by more than this many times its error bound.
LARGEST_CORRECTION = 2
# The estimate moves no resolved coefficient by more than this many times its error.
LARGEST_DEPARTURE = 8
# Exact moments seldom resolve more than this many spikes. From the second number on, it pays to look for so few first.
USUAL_RANK, MANY_SPIKES = 12, 16


def auto(problem: Problem, k: int) -> Solution:
    """Without noise, the spikes that rounding leaves resolvable. With it, all k, spread over what is plausible."""
    is_gauss_rule = problem.noise is None and len(problem.moments) == 2 * k
    leading = problem.truncate_to_range()
    k = min(k, len(leading.moments) // 2)
    seen = resolved(leading, k, UNROLLED if is_gauss_rule else BRIEFLY_UNROLLED)
    if is_gauss_rule:
        locations, weights, converged = gauss_rule(seen.jacobi) if k < MANY_SPIKES else _rule_of_usual_rank(seen)
        return Solution(locations, weights, seen.rank, converged)
    rank = count_rank(problem, seen)
    locations, weights, converged = gauss_rule(store(_fit_all_moments(problem, seen, rank)))
    return Solution(locations, weights, rank, converged)


def _fit_all_moments(problem: Problem, seen: Resolved, rank: Int[Array, " batch"]) -> Jacobi:
    """Return the shrinkage estimate, refitted to the moments. Without noise it has `rank` atoms, and with noise k."""
    leading, k = problem.truncate_to_range(), len(seen.jacobi.alpha)
    radius = _bound_locations(leading, seen)
    estimate = _estimate(replace(leading, support=_restrict_support(problem, radius)), k)
    interval = _restrict_support(problem, REFIT_RADIUS_FACTOR * radius)
    if problem.noise is None:
        # The estimate serves only to place the atoms that the first 2k moments hide.
        truncated = Jacobi(estimate.alpha, jnp.where(row_index(estimate.beta) < rank, estimate.beta, 0))
        start = store(optax.tree.where(rank == seen.rank, seen.jacobi, truncated))
        return refit_moments(problem, start, interval, rank)[0]

    exact = resolved(replace(leading, noise=None), k, unrolled_to=0).jacobi
    start = store(optax.tree.where(_contradicts(estimate, seen), exact, estimate))
    jacobi, is_matched = refit_moments(problem, start, interval, k)
    if len(problem.moments) > 2 * k:
        return jacobi
    # A Gauss rule with all k atoms has the given moments, however heavy their tail.
    return optax.tree.where(~is_matched & (exact.beta[-1] > 0), exact, jacobi)


def _rule_of_usual_rank(seen: Resolved) -> tuple[Array, Array, Array]:
    """The Gauss rule, for which the whole matrix is used only by the problems that need it."""
    locations, weights, converged = gauss_rule(Jacobi(*(rows[:USUAL_RANK] for rows in seen.jacobi)))
    spare = (0, len(seen.jacobi.beta) - USUAL_RANK), (0, 0)
    usual = jnp.pad(locations, spare, "edge"), jnp.pad(weights, spare), converged
    more = seen.jacobi.beta[USUAL_RANK] > 0
    return lax.cond(
        more.any(), lambda: jax.tree.map(partial(jnp.where, more), gauss_rule(seen.jacobi), usual), lambda: usual
    )


def _estimate(problem: Problem, k: int) -> Jacobi:
    """Shrink, correct the moments by that first estimate, and shrink again."""
    errors = likely_errors(problem, *shrunk(problem, k))
    # Errors beyond their bounds mean that the first estimate was poor, and then they are followed only part way.
    excess = store(largest(store(abs(errors) / problem.errors)) / LARGEST_CORRECTION)
    moments = store(problem.moments - errors * store(reciprocal(jnp.where(excess > 1, excess, 1))))
    noise = None if problem.noise is None else NOISE_LEFT * problem.noise
    return shrunk(replace(problem, moments=moments, noise=noise), k).jacobi


def _contradicts(estimate: Jacobi, seen: Resolved) -> Bool[Array, " batch"]:
    """Return whether `estimate` differs from the resolved coefficients by more than `LARGEST_DEPARTURE` error bounds.

    The prior has one scale, and can overrule good measurements when the atoms span many orders of magnitude.
    """
    index = row_index(estimate.beta)
    # The first unresolved beta is known too: it is zero, within its error.
    known = Jacobi(index < seen.rank, index <= seen.rank)
    conflicts = (
        ~jnp.isfinite(estimated) | (is_known & (abs(estimated - measured) > LARGEST_DEPARTURE * error))
        for estimated, measured, error, is_known in zip(estimate, seen.jacobi, seen.errors, known, strict=True)
    )
    return store(largest(largest(conflicts)))


def _bound_locations(problem: Problem, seen: Resolved) -> Float[Array, " batch"]:
    """Return the distance from the origin within which an atom could lie without showing in the highest moments."""
    fixed, seen = lax.stop_gradient((problem, seen))
    sizes, errors, order = abs(fixed.moments), fixed.errors, len(fixed.moments)
    couplings = [*jnp.sqrt(seen.jacobi.beta), 0]
    # Gershgorin's bound on the resolved spikes, less what may be only the error of alpha.
    radii = [
        abs(alpha) - error + couplings[j] + couplings[j + 1]
        for j, (alpha, error) in enumerate(zip(seen.jacobi.alpha, seen.errors.alpha, strict=True))
    ]
    radii.append(abs(confine(jnp.zeros_like(sizes[0]), fixed.support)))
    if order > 2:
        top = (order - 1) // 2 * 2
        radii.append(jnp.sqrt(jnp.maximum(sizes[top] - errors[top], 0) / (sizes[top - 2] + errors[top - 2])))
        radii.append(jnp.sqrt(jnp.minimum(errors[-1] / errors[-3], 2)))
    # The radius moves in steps, so that it takes no part in derivatives.
    return store(jnp.ceil(16 * (1 + MARGIN / order) * jnp.maximum(largest(radii), 0.5 if order > 2 else 1)) / 16)


def _restrict_support(problem: Problem, radius: Float[Array, " batch"]) -> Interval:
    return store((confine(-radius, problem.support), confine(radius, problem.support)))
