"""The default solver in d dimensions: search for the spikes that fit the moments in all the planes."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ..._core.binary import power_of_two
from ..._core.unrolled import row_index
from ..line.problem import Units
from ..plane.certificate import centre_outside
from ..plane.problem import Plane, Spikes, compute_error_bounds, rescaled, units_of
from ..plane.refinement import Objective, Project
from .answers import Answers, Found
from .joint import cost_of, follow
from .questions import ANCHORS, Waves
from .search import search

# Misfits within rounding ** MATCHED, relatively, count as none, since an oracle rounds more than once.
MATCHED = 3 / 4
# Misfits within this share of the errors hide no further spike.
NEGLIGIBLE = 0.05
# A fit that costs this many times more than the errors explain has missed the spikes, if there are any.
LOST = 16
# Rounds of projection on the domain and on the anchors' values.
ALTERNATIONS = 8


def auto(answers: Answers, questions: Waves, project: Project | None) -> Found:
    """The spikes. `project` maps points to the domain, if there is one."""
    problem, objective, units = _in_common_units(answers)
    length = power_of_two(units.length[0], problem.moments.dtype)
    slack = answers.limits.eps**MATCHED * problem.sizes
    tolerated = problem._replace(errors=problem.errors + slack)
    explained, exact = cost_of(objective, tolerated.errors), cost_of(objective, NEGLIGIBLE * problem.errors + slack)
    spikes, cost, refuted = search(problem, objective, explained, exact)
    refuted &= cost > explained
    if project is not None:
        refuted |= _outside(tolerated, spikes, questions, lambda points: project(points * length) / length)
    found = _found(spikes, questions, length, project)._replace(refuted=refuted)
    if answers.noise is None:
        return found._replace(converged=cost <= LOST * explained)
    return found._replace(error_bounds=compute_error_bounds(problem, units))


def followed(fit: Spikes, answers: Answers, questions: Waves, project: Project | None) -> Found:
    """The spikes of a `fit` that `auto` found, with their derivatives."""
    problem, objective, units = _in_common_units(answers)
    return _found(follow(objective, fit), questions, power_of_two(units.length[0], problem.moments.dtype), project)


def _found(fit: Spikes, questions: Waves, length: Float[Array, " batch"], project: Project | None) -> Found:
    locations, weights = questions.points_with(fit.y[:, 0]) * length, fit.weights[:, 0, 0]

    # The fit knows the anchors' values, which are in every plane, better than any channel's, and the moments are the
    # most sensitive to them. Alternating projections find points of the domain that have those values.
    def alternate(points: Array, _: None) -> tuple[Array, None]:
        points = points if project is None else project(points.swapaxes(0, 1)).swapaxes(0, 1)
        return questions.move_to_anchor_values(points, fit.x[:, :, 0] * length), None

    locations = lax.scan(alternate, locations, length=1 if project is None else ALTERNATIONS)[0]
    return Found(locations, weights, (weights > 0).sum(0, dtype=jnp.int32), False, True, fit)


def _in_common_units(answers: Answers) -> tuple[Plane, Objective, Units]:
    """The planes of each problem in one unit of length, their objective, and the units."""
    moments, noise, limits = answers
    units = units_of(abs(moments).max((2, 3)), None if noise is None else noise[:, :, 0, 0], limits)
    units = units._replace(length=jnp.broadcast_to(units.length.max(0), units.length.shape))
    problem = rescaled(moments, noise, units, limits, jnp.ones((), bool))
    # A projection that is small by cancellation is no more accurate than the others.
    errors, sizes = (jnp.maximum(table, table.mean((2, 3), keepdims=True)) for table in (problem.errors, problem.sizes))
    problem = Plane(problem.moments, errors, sizes)
    objective = Objective.of(problem, jnp.minimum(errors[0, 1], errors[1, 0]).min((0, 1)))
    return problem, objective, units


def _outside(problem: Plane, spikes: Spikes, questions: Waves, project: Project) -> Bool[Array, " batch"]:
    """Whether the mass near some spike is provably outside the domain, by its Lagrange polynomial along an anchor."""
    x, used = spikes.x[:, :, 0], spikes.weights[:, :, 0] > 0
    k, dim = len(x), len(questions.signs)

    def times_factor(peaks: Array, other: Array) -> tuple[Array, None]:
        product = jnp.roll(peaks, 1, 0) - x[other] * peaks
        return jnp.where(used[other] & (row_index(x) != other), product, peaks), None

    one = jnp.zeros((2 * k - 1, *x.shape), x.dtype).at[0].set(1)
    peaks, _ = lax.scan(times_factor, one, jnp.asarray(np.repeat(np.arange(k), 2), jnp.int32))

    def integrals(table: Array, peaks: Array) -> tuple[Array, Array]:
        both = jnp.einsum("ijacb,ikab->jkacb", table[:-1, :2], peaks, precision="highest")
        mass, sums = both.reshape(2, k * ANCHORS, *both.shape[-2:])
        return mass[:, 0], sums

    (mass, sums), (mass_error, errors) = integrals(problem.moments, peaks), integrals(problem.errors, abs(peaks))
    errors = errors[:, ANCHORS:].swapaxes(0, 1) * (2 / dim) ** 0.5
    return centre_outside(mass, questions.points_with(sums).swapaxes(0, 1), mass_error, errors, project).any(0)
