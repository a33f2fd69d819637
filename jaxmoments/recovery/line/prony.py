"""Fan and Li (2023), Algorithm 1."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array, lax

from ..._core.domains import confine
from ..._core.storing import store
from ..._core.unrolled import largest, row_index, sort, total
from ...linalg.aberth import size
from ...linalg.least_squares import hankel, ridge_regression, vandermonde
from ...linalg.roots import polynomial_roots
from ...transport.repair import nearest_probability
from .problem import Problem, Solution
from .wheeler import BRIEFLY_UNROLLED, count_rank, resolved

# The ridge is at least this many roundings, so that it outweighs those of the factorisation itself.
LEAST_RIDGE = 16
# A sound result's mean is within rounding ** KEPT of the spikes' spread, and this many of its errors, of the given one.
KEPT, MEAN_ERRORS = 1 / 6, 16
# The last moment's error, through the shared ridge, can drown a moment whose own error is this many times smaller.
UNEVEN_ERRORS = 1000


def prony(problem: Problem, k: int) -> Solution:
    """The algorithm as printed, but for line 4.

    That line jitters the locations to keep them distinct. Conjugate and projected roots still nearly coincide, and
    from k = 8 their weights swamp the rest. A ridge in line 5 lets such locations share one weight instead.
    """
    problem = problem.truncate_to_range()
    moments, k = problem.moments, min(k, len(problem.moments) // 2)
    rank = count_rank(problem, resolved(lax.stop_gradient(replace(problem, support=None)), k, BRIEFLY_UNROLLED))
    # With only rounding to guard against, the algorithm runs on as many spikes as are resolved.
    degree = rank if problem.noise is None else k
    ridge = jnp.zeros_like(moments[0])
    if problem.noise is not None:
        ridge = store(largest(problem.errors_at(LEAST_RIDGE * problem.rounding, 1)[1:]))
    used = row_index(moments[:k]) < degree

    columns = hankel(moments, k + 1, len(moments) - k)
    roots, converged = polynomial_roots(annihilator(columns, degree, ridge), degree)  # Lines 1 and 2
    locations = confine(roots.real, problem.support)  # Line 3
    locations = sort(store(jnp.where(used, locations, store(largest(jnp.where(used, locations, -jnp.inf))))))
    signed = signed_weights(locations, moments, rank if problem.noise is None else None, ridge)  # Lines 4 to 7
    weights = nearest_probability(locations, store(signed))  # Lines 8 and 9
    if problem.noise is None:
        # Spare spikes sit on the last one, which takes their weight.
        last = row_index(weights) == rank - 1
        weights = store(jnp.where(used, weights + jnp.where(last, total(jnp.where(used, 0, weights)), 0), 0))
    return Solution(locations, weights, rank, converged & _keeps_mean(problem, locations, weights))


def _keeps_mean(problem: Problem, locations: Array, weights: Array) -> Array | bool:
    """Whether the result has about the given mean, which it can lose on moments of very different sizes."""
    if len(problem.moments) == 2:
        return True
    moments, errors = problem.moments, problem.errors
    misfit = abs(moments[0] * total(weights * locations) - moments[1])
    spread = jnp.sqrt(moments[0] * abs(moments[2]))
    kept = misfit <= problem.rounding**KEPT * spread + MEAN_ERRORS * (errors[1] + errors[0] * abs(moments[1]))
    if problem.noise is None:
        return kept
    # Where the noise is of one size, or falls steadily, a poor mean is only the method's own error.
    return kept | (jnp.isfinite(misfit) & ~largest(UNEVEN_ERRORS * errors[1:] < errors[-1]))


def signed_weights(nodes: Array, moments: Array, rank: Array | None, ridge: Array) -> Array:
    """The weights that fit the moments best, divided by their sum. Nodes past a given `rank` get none."""
    # Nor does a node whose squared powers would overflow. Its weight would be far below rounding.
    near = size(nodes) < float(jnp.finfo(ridge.dtype).max) ** (0.48 / (len(moments) - 1))
    columns = vandermonde(jnp.where(near, nodes, 0), len(moments), near.astype(nodes.dtype))
    if rank is not None:
        used = row_index(nodes) < rank
        columns = jnp.where(
            used[:, None] & ((row_index(moments) < 2 * rank) | (len(moments) > 2 * len(nodes))), columns, 0
        )
    signed = ridge_regression(columns, moments, ridge)
    mass = total(signed)
    return jnp.where(mass == 0, row_index(signed) == 0, signed) / jnp.where(mass == 0, 1, mass)


def annihilator(columns: Array, degree: Array | int, ridge: Array) -> Array:
    """The monic polynomial of this degree whose combination of the k + 1 columns is most nearly zero."""
    k = len(columns) - 1
    if isinstance(degree, int):
        return jnp.concatenate([ridge_regression(columns[:k], -columns[k], ridge), jnp.ones_like(columns[:1, 0])])
    # Unless there are surplus moments, a rule of lower rank depends only on its own 2 * degree.
    columns = jnp.where((row_index(columns[0]) < degree) | (len(columns[0]) > k), columns, 0)
    index = row_index(columns)
    lower = ridge_regression(
        jnp.where(index < degree, columns, 0)[:k], -total(jnp.where(index == degree, columns, 0)), ridge
    )
    return jnp.where(index[:, 0] == degree, 1, jnp.pad(lower, ((0, 1), (0, 0))))
