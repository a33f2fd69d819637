"""Problems in the plane, in units in which their moments are of order one."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..._core.binary import power_of_two, unit_of
from ..._core.precision import Limits
from ..._core.storing import store
from ..._core.unrolled import row_index
from ...linalg.bivariate import Table, degrees_of, powers_of, triangle
from ...linalg.least_squares import hankel
from ..line.problem import Problem, Units, underflow

# A moment is taken to be within this many roundings of the size of its terms.
ROUNDINGS = 4
# Units and sizes move in steps, so that they take no part in derivatives. This factor keeps the steps away from round
# numbers, such as a mass of one.
OFF_ROUND = 1.37


class Spikes(NamedTuple):
    """What a solver returns. Weights are not negative, and those of spare spikes are zero."""

    x: Float[Array, "k *batch"]
    y: Float[Array, "k *batch"]
    weights: Float[Array, "k *batch"]


class Plane(NamedTuple):
    """Moments, a positive bound on the error of each, and about E|xⁱyʲ|."""

    moments: Table
    errors: Table
    sizes: Table


def units_of(moments: Table, noise: Table | None, limits: Limits) -> Units:
    """The units that suit each axis by itself. Their first axis is that of x and y."""

    def on_axes(table: Table) -> Array:
        return store(OFF_ROUND * jnp.stack([table[:, 0], table[0]], 1))

    return Units.of(Problem(on_axes(moments), None if noise is None else on_axes(noise), None, limits.tiny, limits.eps))


def shifts_of(units: Units, table: Table) -> Int[Array, "n n *batch"]:
    """The exponent of two that takes each moment to these units."""
    i, j = powers_of(table)
    return -units.mass[0] - i * units.length[0] - j * units.length[1]


def rescaled(moments: Table, noise: Table | None, units: Units, limits: Limits, keep: Bool[Array, "*batch"]) -> Plane:
    """The problems in these units. Those not kept get a stand-in, so that no NaN reaches a loop or a gradient."""
    shifts, degrees = jnp.where(keep, shifts_of(units, moments), 0), degrees_of(moments)
    factors = power_of_two(shifts, moments.dtype)
    moments = store(triangle(jnp.where(keep, moments, degrees == 0)) * factors)

    # |xⁱyʲ| is at most the larger of |x| and |y| to the power i + j, and cancellation can make an odd moment small.
    on_axes = lax.stop_gradient(jnp.maximum(abs(moments[:, 0]), abs(moments[0])))
    on_axes = jnp.where(row_index(on_axes) % 2 == 1, jnp.maximum(on_axes, jnp.roll(on_axes, 1, 0)), on_axes)
    by_degree = store(unit_of(OFF_ROUND * on_axes))
    sizes = store(hankel(store(jnp.concatenate([by_degree, jnp.zeros_like(by_degree)])), len(moments), len(moments)))

    errors = ROUNDINGS * limits.eps * sizes + underflow(limits.tiny, shifts, moments)
    return Plane(
        moments, store(errors if noise is None else errors + triangle(jnp.where(keep, noise, 0)) * factors), sizes
    )


def compute_error_bounds(problem: Plane, units: Units) -> Table:
    """Return the errors of a problem in `units` in the units of the input."""
    return problem.errors * power_of_two(-shifts_of(units, problem.errors), problem.errors.dtype)
