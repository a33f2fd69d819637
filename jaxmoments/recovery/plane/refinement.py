"""Fit spikes to all the moments, weighted by their errors, with damped Gauss-Newton steps.

The unknowns of a step are dw, w dx and w dy. The start is already as accurate as the low moments allow, so where
normal equations lose too many digits, their damping only leaves it as it is.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..._core.storing import store
from ..._core.unrolled import largest, nonzero, row_index, total
from ...linalg.bivariate import Table, degrees_of, entries, evaluate, moments_of
from ...linalg.triangular import solve_damped
from ..verdict import TARGET_RESIDUAL
from .descent import Schedule, descend
from .problem import Plane, Spikes

# Where the moments say little, a step changes a weight by about itself, and a location by about the spikes' spread,
# divided by this.
CAUTION = 3
# Steps are as cautious as if the errors were larger by this share of the misfits.
DISTRUST = 0.1
# A step takes at most this share of a weight away.
LARGEST_LOSS = 0.7
# Spikes that are barely separated follow a long and winding valley. While a residual is too large for `OK`, they take
# up to this many further steps, for which the rest of their chunk waits.
MAX_FURTHER_STEPS, MAX_STALLED_STEPS = 40, 16
# An atom that presses on the boundary of the domain is this many times harder to move across it than along it.
BOUNDARY_STIFFNESS = 1000

# Gives the nearest points of the domain.
Project = Callable[[Float[Array, "dim k batch"]], Array]


class Objective(NamedTuple):
    """The sum of `precisions` times the squared misfits of the moments, in which one error costs `unit` squared."""

    moments: Table
    precisions: Table
    unit: Float[Array, " batch"]

    @classmethod
    def of(cls, problem: Plane, unit: Array) -> "Objective":
        """The objective of a problem.

        The weights are scaled to the given mass in the end, which changes every moment in proportion. So the mass
        counts as much as the moment with the least relative error, and no more, lest it drown the others.
        """
        errors = problem.errors
        relative_precisions = (ratio for powers, ratio in entries(problem.sizes / errors).items() if any(powers))
        mass_error = problem.sizes[0, 0] / largest(relative_precisions)
        errors = jnp.where(degrees_of(errors) == 0, mass_error, errors)
        return cls(problem.moments, store((unit / jnp.maximum(errors, jnp.finfo(unit.dtype).eps * unit)) ** 2), unit)

    def misfits(self, spikes: Spikes) -> Table:
        """The moments, less those of the spikes."""
        return store(self.moments - moments_of(*spikes, len(self.moments)))

    def cost(self, misfits: Table) -> Array:
        """The mean squared misfit, in units of the errors."""
        terms = entries(self.precisions * misfits * misfits).values()
        return total(terms) / (len(terms) * self.unit**2)

    def slopes(self, spikes: Spikes, misfits: Table) -> list[Array]:
        """JᵀWr, in blocks for dw, w dx and w dy."""
        table = store(self.precisions * misfits)
        return [evaluate(table, spikes.x, spikes.y, orders) for orders in ((0, 0), (1, 0), (0, 1))]

    def curvatures(self, spikes: Spikes) -> list[list[Array]]:
        """JᵀWJ, in the same blocks."""
        # Each entry is a polynomial in the products of two spikes' coordinates, so J is never formed.
        x, y, _ = spikes
        products = store((_pair_products(x), _pair_products(y)))

        def kernel(orders: tuple[int, int]) -> Array:
            return _symmetric(evaluate(self.precisions, *products, orders), len(x))

        wx, wy, xy = store((x[:, None] * kernel((1, 0)), y[:, None] * kernel((0, 1)), y[:, None] * x * kernel((1, 1))))
        xw, yw, yx = store([block.swapaxes(0, 1) for block in (wx, wy, xy)])
        return [[kernel((0, 0)), wx, wy], [xw, kernel((2, 0)), xy], [yw, yx, kernel((0, 2))]]


def _pair_products(rows: Float[Array, "k *batch"]) -> Float[Array, "pairs *batch"]:
    """The product of each row with itself and with every later one."""
    return jnp.concatenate([rows[a] * rows[a:] for a in range(len(rows))])


def _symmetric(pairs: Float[Array, "pairs *batch"], k: int) -> Float[Array, "k k *batch"]:
    """The symmetric matrix whose upper triangle has these entries, row by row."""
    upper = dict(zip(itertools.combinations_with_replacement(range(k), 2), jnp.unstack(pairs), strict=True))
    return store(jnp.stack([upper[min(a, b), max(a, b)] for a, b in np.ndindex(k, k)])).reshape(k, k, *pairs.shape[1:])


def refine(problem: Plane, start: Spikes, project: Project | None) -> Spikes:
    """The spikes that fit the moments best, from a start nearby. Spare spikes stay spare.

    With `project`, it is their nearest points in the domain that fit. An atom is left just outside for as long as the
    moments pull it outward, which marks its constraint as active.
    """
    objective = Objective.of(problem, store(jnp.minimum(problem.errors[0, 1], problem.errors[1, 0])))
    k, free = len(start.weights), store(jnp.concatenate([start.weights > 0] * 3))
    # An atom of little weight adds little variance, but may have to move as far as it lies from the others.
    counted = (start.weights > 0).astype(start.weights.dtype)
    spread = store(variance(start.x, counted) + variance(start.y, counted))

    def confine(spikes: Spikes) -> Spikes:
        if project is None:
            return spikes
        x, y = store(project(jnp.stack(spikes[:2])))
        return Spikes(x, y, spikes.weights)

    def step(unconfined: Spikes, misfits: Table, cost: Array) -> Spikes:
        spikes = confine(unconfined)
        blocks = objective.curvatures(spikes)
        if project is not None:
            blocks = _stiffen_normals(blocks, project, jnp.stack(unconfined[:2]))
        for_weights, for_locations = damping(spikes.weights, spread, objective.unit, cost)
        diagonal = store(jnp.concatenate([for_weights, for_locations, for_locations]))
        matrix = store(jnp.concatenate([store(jnp.concatenate(row, 1)) for row in blocks]))
        change = solve_damped(matrix, diagonal, free, store(jnp.concatenate(objective.slopes(spikes, misfits))))
        return moved(spikes, Spikes(change[k : 2 * k], change[2 * k :], change[:k]))

    def is_sufficient(misfits: Table, _: Array) -> Array:
        return largest(entries(abs(misfits) / problem.errors).values()) <= TARGET_RESIDUAL

    # More spikes are less well separated, and need more steps.
    schedule = Schedule(max(2, 2 * k - 4), MAX_FURTHER_STEPS, MAX_STALLED_STEPS)
    return descend(
        lambda spikes: objective.misfits(confine(spikes)), objective.cost, step, start, schedule, is_sufficient
    )[0]


def _stiffen_normals(
    blocks: list[list[Array]], project: Project, points: Float[Array, "2 k batch"]
) -> list[list[Array]]:
    """Return the blocks of JᵀWJ with a penalty on the directions that `project` removes at `points`."""
    points, (by_weight, *by_location) = lax.stop_gradient(points), blocks
    is_diagonal = row_index(by_weight[0]) == row_index(points[0])
    stiffness = jnp.where(is_diagonal, BOUNDARY_STIFFNESS * (blocks[1][1] + blocks[2][2]), 0)
    stiffened = [by_weight]
    for axis, (cross, *row) in enumerate(by_location):
        direction = (row_index(points) == axis).astype(points.dtype)
        normals = store(lax.stop_gradient(direction - jax.jvp(project, (points,), (direction,))[1]))
        stiffened.append([cross, *(block + stiffness * normal for block, normal in zip(row, normals, strict=True))])
    return stiffened


def variance(values: Float[Array, "k *batch"], weights: Float[Array, "k *batch"]) -> Array:
    """The weighted variance of the rows."""
    shares = weights / total(weights)
    return total(shares * (values - store(total(shares * values))) ** 2)


def damping(weights: Array, variance: Array, unit: Array, cost: Array) -> tuple[Array, Array]:
    """The precisions, before the moments are seen, of dw and of w dx. An error of `unit` can hide as much variance."""
    error = unit * jnp.sqrt(1 + DISTRUST**2 * cost)
    for_weights = (CAUTION * error / jnp.maximum(weights, jnp.finfo(unit.dtype).eps * error)) ** 2
    return for_weights, for_weights / (variance + unit)


def moved(spikes: Spikes, change: Spikes, longest: Callable[[Array], Array] = largest) -> Spikes:
    """The spikes after a step, cut short so that no weight vanishes and no spike moves by more than a unit."""
    inverse = store(1 / nonzero(spikes.weights))
    lengths = (
        longest(abs(change.x) * inverse),
        longest(abs(change.y) * inverse),
        longest(-change.weights * inverse / LARGEST_LOSS),
    )
    share = store(1 / jnp.maximum(largest(lengths), 1))
    x, y = (here + share * inverse * push for here, push in zip(spikes[:2], change[:2], strict=True))
    return store(Spikes(x, y, spikes.weights + share * change.weights))
