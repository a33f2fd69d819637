"""Fit the spikes to the moments in all the planes at once.

The planes share the weights and the anchors' values, but a channel's values meet no other channel's. So a
Gauss-Newton step eliminates them one channel at a time, at a cost linear in the dimension.
"""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..._core.unrolled import nonzero
from ...linalg.bivariate import Table
from ...linalg.triangular import solve_damped
from ..plane.descent import Schedule, descend
from ..plane.problem import Spikes
from ..plane.refinement import Objective, damping, moved, variance

# A fit that stalls is given up early, since the search has other starts.
SCHEDULE = Schedule(min_steps=4, max_further_steps=28, max_stalled_steps=5)
# From a solution, one step has the right first derivatives and two the right second ones. More undo the damping.
DERIVATIVE_STEPS = 4


def cost_of(objective: Objective, misfits: Table) -> Float[Array, " batch"]:
    """The mean cost of the planes."""
    return objective.cost(misfits).mean((0, 1))


def refit(objective: Objective, start: Spikes, enough: Float[Array, " batch"]) -> tuple[Spikes, Float[Array, " batch"]]:
    """The best fit near `start`, and its cost. A problem stops once its cost is low `enough` or has stopped falling."""

    def step(spikes: Spikes, misfits: Table, cost: Array) -> Spikes:
        change = _solver(objective, spikes, cost)(objective.slopes(spikes, misfits))
        return moved(spikes, change, lambda lengths: lengths.max((0, 1, 2)))

    return descend(
        objective.misfits, partial(cost_of, objective), step, start, SCHEDULE, lambda _, cost: cost <= enough
    )


def follow(objective: Objective, fit: Spikes) -> Spikes:
    """A constant `fit`, with the derivatives of the best fit to `objective`. Its steps all solve with one matrix."""
    solve = _solver(lax.stop_gradient(objective), fit, jnp.zeros_like(objective.unit))
    inverse = 1 / nonzero(fit.weights)

    def advance(spikes: Spikes, _: None) -> tuple[Spikes, None]:
        slopes = objective.slopes(spikes, objective.misfits(spikes))
        dx, dy, dw = solve([slope - lax.stop_gradient(slope) for slope in slopes])
        return Spikes(spikes.x + inverse * dx, spikes.y + inverse * dy, spikes.weights + dw), None

    return lax.scan(advance, fit, length=DERIVATIVE_STEPS)[0]


def _solver(objective: Objective, spikes: Spikes, cost: Array) -> Callable[[list[Array]], Spikes]:
    """What takes the slopes in all the planes to the step in w dx, w dy and dw."""
    k, anchors = spikes.x.shape[:2]
    weights, spread = spikes.weights[:, 0, 0], 2 * variance(spikes.x, spikes.weights).mean((0, 1))
    used, (for_weights, for_locations) = weights > 0, damping(weights, spread, objective.unit, cost)
    (ww, wx, _), (_, xx, _), (yw, yx, yy) = objective.curvatures(spikes)
    coupling = jnp.concatenate([yw.sum(2), *jnp.unstack(yx, axis=2)], 1)
    shared = _arrow(ww.sum((2, 3)), wx.sum(3), xx.sum(3))

    in_channels = partial(solve_damped, yy.sum(2)[:, :, None], for_locations[:, None, None], used[:, None, None])
    alone = in_channels(coupling)
    reduced = shared - jnp.einsum("kicb,kjcb->ijb", coupling, alone, precision="highest")
    # The elimination cancels digits of the entries that it started from.
    rounding = len(shared) * jnp.finfo(weights.dtype).eps * jnp.diagonal(shared).T
    diagonal = jnp.concatenate([for_weights, *[for_locations] * anchors]) + rounding

    def solve(slopes: list[Array]) -> Spikes:
        w, x, y = slopes
        own = in_channels(y.sum(1, keepdims=True))
        left = jnp.concatenate([w.sum((1, 2)), *jnp.unstack(x.sum(2), axis=1)]) - (coupling * own).sum((0, 2))
        change = solve_damped(reduced, diagonal, jnp.concatenate([used] * (1 + anchors)), left)
        dx, dy = change[k:].reshape(anchors, k, -1).swapaxes(0, 1), own[:, 0] - (alone * change[:, None]).sum(1)
        return Spikes(dx[:, :, None], dy[:, None], change[:k, None, None])

    return solve


def _arrow(
    ww: Float[Array, "k k batch"], wx: Float[Array, "k k anchors batch"], xx: Array
) -> Float[Array, "n n batch"]:
    """The matrix of the weights and the anchors. An anchor meets only itself and the weights."""
    crosses, zero = jnp.unstack(wx, axis=2), jnp.zeros_like(ww)
    rows = [[ww, *crosses]]
    for a, cross in enumerate(crosses):
        rows.append([cross.swapaxes(0, 1), *(xx[:, :, a] if b == a else zero for b in range(len(crosses)))])
    return jnp.concatenate([jnp.concatenate(row, 1) for row in rows])
