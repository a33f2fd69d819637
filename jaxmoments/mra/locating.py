"""The support of a sparse signal, from raw observations. `fit` then works on it as on a known one."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._core.compiling import Compiled
from .._core.groups import Group
from .._core.maximize import in_turn
from .._core.objective import Point
from .._core.rows import Rows
from .problem import Problem
from .pursuit import Pursued, pursue, shake
from .restrictions import Symmetric
from .search import Starts, favoured_by_prior, first_look
from .shortlist import shortlist
from .sparse import Sparse, keep_largest

# The search has settled once this many shakes in a row lead no higher. It gives up after so many in all.
_PATIENCE, _MOST_SHAKES = 12, 48
# Nats by which a maximum must be higher to count as another.
_PROGRESS = 0.1


class Located(eqx.Module):
    """A support, a signal on it that is near the maximum, and the gradients and climbs that they took."""

    mask: Bool[Array, " L"]
    signal: Float[Array, " L"]
    steps: Int[Array, ""]
    starts: Int[Array, ""]
    settled: Bool[Array, ""]  # Whether the search ended because it kept finding this support, and none better.


class _State(NamedTuple):
    best: Pursued  # With the steps of all climbs.
    attempts: Int[Array, ""]
    climbs: Int[Array, ""]
    idle: Int[Array, ""]  # Shakes since the last progress.


@Compiled
def locate(
    rows: Rows, sigma: Array | None, sparse: Sparse, log_prior: Any, init: Array | None, key: PRNGKeyArray, group: Group
) -> Located:
    """The support with the highest likelihood among those that the moments, or `init`, lead to."""
    problem = Problem.of(rows, sigma, Symmetric() if sparse.symmetric else None, log_prior, group)
    # Moving the origin would fill in the zeros.
    problem = dataclasses.replace(problem, rows=rows.standardized(0, problem.rows.scale))
    return in_turn(_locate, problem, sparse, init, key)


def _locate(problem: Problem, sparse: Sparse, init: Array | None, key: PRNGKeyArray) -> Located:
    length = problem.length
    summary, sigma, has_baselines = first_look(problem)
    problem = problem.remove_baselines(has_baselines)
    if init is None:
        starts, patience = shortlist(problem, summary, sigma, sparse, key), _PATIENCE
    else:
        signal = keep_largest(problem.rows.convert(init), sparse.most(length), sparse.symmetric)
        starts, patience = Starts(signal[None], jnp.int32(1), jnp.array(True)), 0

    def unfinished(state: _State) -> Array:
        shakes = state.attempts - starts.rivals
        return (shakes < 0) | ((state.idle < patience) & (shakes < _MOST_SHAKES) & jnp.isfinite(state.best.merit))

    def attempt(state: _State) -> _State:
        """Climb from the next rival, or once there is none, from a shaken copy of the best."""
        best, shaking = state.best, state.attempts >= starts.rivals
        signal = starts.signals[state.attempts]
        start, fresh = problem.join(signal, sigma), jnp.array(True)
        if init is None:
            rival = problem.join(favoured_by_prior(problem, signal, sigma), sigma), fresh
            shaken = shake(problem, best.point, sparse, length, jax.random.fold_in(key, 2**16 + state.attempts))
            start, fresh = optax.tree.where(shaking, shaken, rival)
        found = lax.cond(fresh, lambda: pursue(problem, start, sparse, length), lambda: best._replace(steps=none))
        progress = found.merit > best.merit + _PROGRESS + problem.rounding(best.point).value
        higher = optax.tree.where((found.merit > best.merit) | (state.attempts == 0), found, best)
        idle = jnp.where(shaking & ~progress, state.idle + 1, 0)
        return _State(higher._replace(steps=best.steps + found.steps), state.attempts + 1, state.climbs + fresh, idle)

    position, none = problem.join(starts.signals[0], sigma), jnp.int32(0)
    blank = Pursued(Point(position, sigma, position), starts.signals[0] != 0, sigma, none)
    best, _, climbs, idle = lax.while_loop(unfinished, attempt, _State(blank, none, none, none))
    settled = starts.informed & (idle >= patience)
    return Located(best.support, problem.signal(best.point.position), best.steps, climbs, settled)
