"""The search for a signal: teams of RRR walkers, whose promising estimates are polished."""

import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from .._core.compiling import bind_thread_settings, cores
from . import rrr
from .constraints import Constraints, Scalar
from .polish import Polished, polish

# A team's walkers hold about this many values, which is enough to vectorise and stays in the cache.
_TEAM_VALUES, _MOST_WALKERS = 4096, 64
# Every other walker uses only this share of the support. That is faster where values tail off, and slower where they
# are all alike.
_TRIMMED = 0.85
# A misfit below this is float32's rounding.
_EXACT = 1e-11
# An estimate is polished only if it comes within this factor of the best so far.
_CONTENDER = 1.25
# The stride at which an estimate is first polished however it looks.
_FIRST_CHECK = 64
# The share of the misfit that a step of polishing must gain, and that a new fit must gain to count as progress.
_STALL, _PROGRESS = 3e-3, 0.03
# If a wider support shrinks the misfit to this share, the misfit was missing entries and not noise.
_NOT_NOISE = 1e-3
# Strides in which walkers adjust to a smaller support.
_SETTLING = 4
# Iterations times values between two meetings of the threads: some 10 ms.
_STAGE_WORK = 2**21
# Stages that the first team runs alone. A new team spends its first iterations settling, which short searches feel.
_STAGES_ALONE = 3
_MOST_THREADS = 8


class Goal(eqx.Module):
    """A search in float32, scaled so that the measured magnitudes make a signal of norm 1.

    Attributes:
        constraints: what the signal must satisfy.
        tolerance: the largest misfit that explains the spectrum.
        promising: an estimate with less than this share of its power outside the support is worth polishing.
        extra: entries by which to widen the support, to tell whether a misfit is noise. 0 skips that test.
        shape: of the signal.
    """

    constraints: Constraints
    tolerance: Scalar
    promising: Scalar
    extra: Int[Array, ""]
    shape: tuple[int, ...] = eqx.field(static=True)

    @property
    def walkers(self) -> int:
        """The size of a team."""
        return min(max(_TEAM_VALUES // math.prod(self.shape), 1), _MOST_WALKERS)

    @property
    def patience(self) -> int:
        """Strides spent looking past an inexact fit. Only in a small problem can a wrong one pass for a noisy one."""
        return 2 * (self.walkers - 1)


class Team(NamedTuple):
    """A batch of walkers, and the best that they have found."""

    walkers: rrr.Walker
    best: Polished
    record: Scalar  # The least share of power outside the support in any estimate.
    idle: Int[Array, ""]  # Strides since the best fit last made progress.
    done: Bool[Array, ""]
    iterations: Int[Array, ""]


class Found(NamedTuple):
    """The outcome of a search."""

    best: Polished
    done: Bool[Array, ""]
    iterations: Int[Array, ""]


def search(goal: Goal, key: PRNGKeyArray, limit: int) -> Found:
    """The search by one team, for about `limit` iterations at most."""
    return _outcome(goal, [_advance(goal, _recruit(goal, key, 0), np.int32(limit))])


def search_on_threads(goal: Goal, key: PRNGKeyArray, limit: int) -> Found:
    """`search` outside any transform, where a long one is joined by a team on every other core.

    XLA keeps an iteration of this size on one core. The teams meet after fixed stages, so timing changes no result.
    """
    stage = max(_STAGE_WORK // math.prod(goal.shape), 1)
    teams = [_advance(goal, _recruit(goal, key, 0), np.int32(min(_STAGES_ALONE * stage, limit)))]

    @bind_thread_settings
    def advance(team: Team, iterations: int) -> Team:
        return jax.block_until_ready(_advance(goal, team, np.int32(iterations)))

    threads = min(cores(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        while not any(team.done for team in teams) and (left := limit - sum(int(t.iterations) for t in teams)) > 0:
            teams += [_recruit(goal, key, number) for number in range(len(teams), threads)]
            teams = list(pool.map(advance, teams, [min(stage, -(-left // threads))] * threads))
    return _outcome(goal, teams)


@jax.jit
def _recruit(goal: Goal, key: PRNGKeyArray, number: int) -> Team:
    keys = jax.random.split(jax.random.fold_in(key, number), goal.walkers)
    shares = jnp.where((number + jnp.arange(goal.walkers)) % 2 == 0, 1, _TRIMMED)
    walkers = jax.vmap(lambda key, share: rrr.start(goal.constraints, key, goal.shape, share))(keys, shares)
    # The fit to beat is the zero signal, whose misfit is 1, or 0 if there is no power.
    empty, none = ~goal.constraints.magnitudes.any(), jnp.int32(0)
    zero = Polished(jnp.zeros(goal.shape, jnp.float32), 1 - empty.astype(jnp.float32))
    return Team(walkers, zero, jnp.float32(jnp.inf), none, empty, none)


@jax.jit
def _advance(goal: Goal, team: Team, iterations: Int[ArrayLike, ""]) -> Team:
    """The team once it is done, or has made this many more iterations."""

    def stride(team: Team) -> Team:
        walkers, outside = jax.vmap(rrr.stride, (None, 0))(goal.constraints, team.walkers)
        leader = Polished(walkers.estimate[outside.argmin()], outside.min())
        worthy = (leader.misfit < goal.promising) & (leader.misfit < _CONTENDER * team.record)
        # Noise can keep every estimate from looking promising, so one is polished whenever the search has doubled.
        strides = team.iterations // (rrr.STRIDE * goal.walkers)
        worthy |= (strides >= _FIRST_CHECK) & (lax.population_count(strides) == 1)
        fit = lax.cond(worthy, lambda: polish(goal.constraints, leader.signal, _STALL), lambda: leader)
        best = optax.tree.where(fit.misfit < team.best.misfit, fit, team.best)
        idle = jnp.where(fit.misfit < (1 - _PROGRESS) * team.best.misfit, 0, team.idle + 1)
        done = (best.misfit < _EXACT) | ((best.misfit <= goal.tolerance) & (idle >= goal.patience))
        record = jnp.minimum(team.record, leader.misfit)
        return Team(walkers, best, record, idle, done, team.iterations + rrr.STRIDE * goal.walkers)

    return lax.while_loop(lambda now: ~now.done & (now.iterations - team.iterations < iterations), stride, team)


def _outcome(goal: Goal, teams: list[Team]) -> Found:
    """The best fit, after a short second search with another sparsity.

    An inexact fit falls if a wider support shows that it lacks entries. An exact one yields to a much sparser twin.
    """
    found, second_goal, team, iterations = _gather(goal, teams)
    return _verdict(found, team, _advance(second_goal, team, iterations))


@jax.jit
def _gather(goal: Goal, teams: list[Team]) -> tuple[Found, Goal, Team, Array]:
    """What the teams found, and the goal, the team and the length of the second search."""
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *teams)
    team = jax.tree.map(lambda leaf: leaf[stacked.best.misfit.argmin()], stacked)
    found = Found(team.best, stacked.done.any(), stacked.iterations.sum(dtype=jnp.int32))
    entries = (team.best.signal**2 > team.best.misfit / _NOT_NOISE).sum(dtype=jnp.int32)
    stride, exact = rrr.STRIDE * goal.walkers, _is_exact(team.best)
    # A sparser solution is easier to find than the one at hand, so it gets no more iterations than that took.
    narrower = 2 * entries // 3, 0.0, jnp.minimum(team.iterations + _SETTLING * stride, goal.patience * stride)
    wider = goal.constraints.sparsity + goal.extra, _NOT_NOISE * team.best.misfit, max(goal.patience, 1) * stride
    sparsity, tolerance, iterations = optax.tree.where(exact, narrower, wider)
    constraints = dataclasses.replace(goal.constraints, sparsity=sparsity)
    needless, never = ~found.done | jnp.where(exact, entries < 2, goal.extra == 0), jnp.float32(jnp.inf)
    team = team._replace(best=team.best._replace(misfit=never), record=never, done=needless)
    return found, dataclasses.replace(goal, constraints=constraints, tolerance=tolerance), team, iterations


@jax.jit
def _verdict(found: Found, before: Team, after: Team) -> Found:
    exact = _is_exact(found.best)
    lacking = ~exact & (after.best.misfit < _NOT_NOISE * found.best.misfit)
    sparser = exact & (after.best.misfit < jnp.maximum(found.best.misfit, _EXACT))
    iterations = found.iterations + after.iterations - before.iterations
    return Found(optax.tree.where(sparser, after.best, found.best), found.done & ~lacking, iterations)


def _is_exact(fit: Polished) -> Bool[Array, ""]:
    """Whether the misfit is too small for float32 to show a much smaller one."""
    return _NOT_NOISE * fit.misfit < _EXACT
