"""Step each fit for as long as it gains. Costs are mean squared misfits, in units of the errors."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..._core.storing import store
from ...linalg.bivariate import Table
from .problem import Spikes

# A step gains if it leaves less than this share of the cost at the last gain.
GAIN = 0.8
# Costs are alike if they differ by this share of the lesser and of what the errors explain.
TOLERANCE = 0.01


class Schedule(NamedTuple):
    """The steps that every fit takes, and the limits on further ones: in all, and in a row without a gain.

    A step that leaves a curved valley returns to it several steps later, so a stalled fit is not given up at once.
    """

    min_steps: int
    max_further_steps: int
    max_stalled_steps: int


class _Descent(NamedTuple):
    """The next iterate and the best so far, the least cost and that at the last gain, and the steps since then.

    `sufficient` is whether the best iterate needs no further steps.
    """

    spikes: Spikes
    best: Spikes
    least: Float[Array, " batch"]
    mark: Float[Array, " batch"]
    stall_count: Int[Array, " batch"]
    sufficient: Bool[Array, " batch"]
    moving: Bool[Array, " batch"]


def descend(
    misfits_of: Callable[[Spikes], Table],
    cost_of: Callable[[Table], Float[Array, " batch"]],
    step: Callable[[Spikes, Table, Array], Spikes],
    start: Spikes,
    schedule: Schedule,
    is_sufficient: Callable[[Table, Array], Bool[Array, " batch"]],
) -> tuple[Spikes, Float[Array, " batch"]]:
    """The last iterate whose cost is like the least, and the least.

    The further steps of `schedule` end once `is_sufficient(misfits, cost)` holds.
    """
    steps, further, max_stalled_steps = schedule

    # Reverse mode keeps the iterates and recomputes the rest.
    @partial(jax.checkpoint, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]
    def advance(state: _Descent, taken: Array) -> tuple[_Descent, None]:
        spikes, best, least, mark, stall_count, sufficient, moving = state
        misfits = misfits_of(spikes)
        cost = store(cost_of(misfits))
        is_best = store(moving & (cost <= least + TOLERANCE * (least + 1)))
        best, sufficient = optax.tree.where(is_best, (spikes, is_sufficient(misfits, cost)), (best, sufficient))
        least = store(lax.stop_gradient(jnp.where(moving & (cost < least), cost, least)))
        gains = least < GAIN * mark
        mark, stall_count = jnp.where(gains, least, mark), store(jnp.where(gains, 0, stall_count + 1))
        hopeful = ~sufficient & (stall_count < max_stalled_steps) & (taken < steps + further)
        moving = store(moving & ((taken < steps) | hopeful))
        stepped = lax.cond(moving.any(), step, lambda spikes, *_: spikes, spikes, misfits, cost)
        return _Descent(
            optax.tree.where(moving, stepped, spikes), best, least, mark, stall_count, sufficient, moving
        ), None

    # A while loop has no reverse mode. Passing over a step would copy the state, so whole rounds are passed over.
    def unless_finished(state: _Descent, counts: Array) -> tuple[_Descent, None]:
        return lax.cond(state.moving.any(), partial(lax.scan, advance), lambda state, _: (state, None), state, counts)

    batch = start.weights.shape[-1]
    unknown = jnp.full(batch, jnp.inf, start.weights.dtype)
    active = jnp.ones(batch, bool)
    state = _Descent(start, start, unknown, unknown, jnp.zeros(batch, jnp.int32), ~active, active)
    rounds = 1 + math.ceil(further / (steps + 1))
    return lax.scan(unless_finished, state, jnp.arange(rounds * (steps + 1)).reshape(rounds, -1))[0][1:3]
