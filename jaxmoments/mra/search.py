"""The search for the highest maximum: starts from the invariants, and restarts until the best one is trusted."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._core.groups import Group, cross_correlation, orbit
from .._core.maximize import Maximum
from .._core.objective import Vector
from .._core.rows import Rows
from .inversion import Moments, iterate
from .problem import Problem
from .summary import Summary, estimate_summary_noise, summarize_rows

# Starts of the inversion: as many as this much work allows, counted in entries of a bispectrum, within these bounds.
_INVERSION_WORK, _FEWEST_STARTS, _MOST_STARTS = 2**16, 4, 16
# A restriction makes the inversion's landscape rougher, and multiplies its starts by this.
_RESTRICTED_STARTS = 4
# The inversion stops once no start moves by this share of its spread. Unsettled starts would pass for rivals.
_SETTLED = 5e-4
# It also stops after this much work for each start, within these bounds. A long signal's climbs cost far less.
_ITERATION_WORK, _FEWEST_ITERATIONS, _MOST_ITERATIONS = 2**21, 12, 200
# If the signal has this share of the noise's power, a start needs only so many values, in at least so many rows.
_CLEAR_SIGNAL, _PILOT_VALUES, _PILOT_ROWS = 0.25, 2**18, 64
# Signals closer than this share of their spread lie in one basin.
_SAME_BASIN = 0.1
# A start is a rival of the best if the moments put it within this many nats.
_RIVAL_NATS = 10.0
# A climb that moves by less than this share of the signal's spread confirms its start.
_CONFIRMING_MOVE = 0.5
# Maxima within this many nats are the same one.
_SAME_HEIGHT = 1e-3


class Starts(NamedTuple):
    """Signals in standard units, the most promising first."""

    signals: Float[Array, "starts L"]
    rivals: Int[Array, ""]  # How many of the first the moments cannot tell apart.
    informed: Bool[Array, ""]  # Whether the moments point to the first more clearly than noise would.


class PilotEstimate(NamedTuple):
    """What one pass shows of the observations, in standard units."""

    summary: Summary
    sigma: Float[Array, ""]  # As given or estimated.
    has_baselines: Bool[Array, ""] | None  # Whether the rows' means must be left out of σ. None if σ is given.


def first_look(problem: Problem) -> PilotEstimate:
    """Return a summary of as many rows as a start needs, and the noise level."""

    def look(rows: Rows) -> PilotEstimate:
        summary = summarize_rows(rows, problem.group, True)
        if problem.known_sigma is not None:
            return PilotEstimate(summary, problem.known_sigma / problem.rows.scale, None)
        variance, has_baselines = estimate_summary_noise(summary)
        return PilotEstimate(summary, jnp.sqrt(variance) + problem.least_noise(), has_baselines)

    size = max(_PILOT_ROWS, _PILOT_VALUES // problem.length)
    if problem.count < 4 * size:
        return look(problem.rows)
    pilot = problem.rows.spaced(size)
    result = look(Rows.of(pilot, pilot.dtype))
    clear = result.summary.power.mean() / problem.length > (1 + _CLEAR_SIGNAL) * result.sigma**2
    return lax.cond(clear, lambda: result, lambda: look(problem.rows))


def standard_moments(problem: Problem, summary: Summary, sigma: Array) -> Moments:
    """The moments of a summary, less the bias of the noise."""
    length = problem.length
    # Below this noise level the weights no longer change, and their products could overflow.
    unit = jnp.maximum(sigma, 1e-3 * jnp.sqrt(summary.power.mean() / length))
    power, floor = summary.power - length * sigma**2, (sigma / unit) ** 2 / jnp.sqrt(summary.count)
    return Moments.of(summary.mean, power, summary.triples, unit, floor, problem.group)


def propose(problem: Problem, summary: Summary, sigma: Array, key: PRNGKeyArray, count: int) -> Starts:
    """`count` starts: the distinct solutions of the moment equations, and then signals with random phases."""
    length, moments = problem.length, standard_moments(problem, summary, sigma)
    random = moments.random_signals(key, count + _inversion_starts(length) * _RESTRICTED_STARTS)
    signals, spare = _invert(problem, moments, random[count:]), problem.restricted(random[:count])
    misfits = summary.count * lax.map(moments.misfit, signals)
    order = misfits.argsort()
    signals, misfits = signals[order], misfits[order]

    radius = _SAME_BASIN * _spread(signals[0])
    repeated = jnp.tril(lax.map(lambda signal: are_near(signals, signal, radius, problem.group), signals), -1).any(1)
    chosen = repeated.argsort(stable=True)[jnp.arange(count) % len(signals)]
    distinct = jnp.arange(count) < (~repeated).sum()
    rivals = distinct & (misfits[chosen] <= misfits[0] + _RIVAL_NATS)
    keep = rivals if problem.restrict is None else distinct
    # Fitting the phases to pure noise gains about a nat for each.
    informed = summary.count * moments.misfit(spare[0]) - misfits[0] > _RIVAL_NATS + 2 * length
    return Starts(jnp.where(keep[:, None], signals[chosen], spare), rivals.sum(), informed)


def favoured_by_prior(problem: Problem, signal: Array, sigma: Array) -> Array:
    """The image of a start that the prior prefers, among those that the restriction allows."""
    if problem.log_prior is None:
        return signal

    def merit(image: Array) -> Array:
        damage = problem.count * (((image - problem.restricted(image)) / sigma) ** 2).sum() / 2
        return jnp.nan_to_num(problem.prior(problem.join(image, sigma)), nan=-jnp.inf) - damage

    images = orbit(signal, problem.group)
    return images[jax.vmap(merit)(images).argmax()]


def highest(
    problem: Problem, starts: Starts, most: Array, climb: Callable[[Array], Maximum], blank: Maximum
) -> tuple[Maximum, Array]:
    """The best of at `most` so many climbs from `starts`, with the steps of all of them, and how many there were.

    Every rival is climbed. The best maximum is then trusted if informative moments had pointed to it, or once a second
    climb has reached it.
    """

    def unfinished(state: tuple[Maximum, Array, Array]) -> Array:
        best, trusted, climbs = state
        return (climbs < most) & ((climbs < starts.rivals) | ~trusted) & ~jnp.isnan(best.value)

    def restart(state: tuple[Maximum, Array, Array]) -> tuple[Maximum, Array, Array]:
        best, trusted, climbs = state
        start = starts.signals[climbs]
        found = climb(start)
        signal = problem.split(found.position)[0]
        near = are_near(start[None], signal, _CONFIRMING_MOVE * _spread(signal), problem.group)[0]
        confirmed = starts.informed & (climbs < starts.rivals) & near
        same = abs(found.value - best.value) <= _SAME_HEIGHT + 16 * jnp.finfo(start.dtype).eps * abs(found.value)
        higher = jnp.where(same, found.converged & ~best.converged, found.value > best.value) | (climbs == 0)
        trusted = jnp.where(same, True, jnp.where(higher, confirmed, trusted))
        chosen = optax.tree.where(higher, found, best)
        steps = best.steps + found.steps
        best = Maximum(chosen.position, chosen.value, chosen.covariance, chosen.converged, steps)
        return best, trusted & best.converged, climbs + 1

    best, _, climbs = lax.while_loop(unfinished, restart, (blank, jnp.array(False), jnp.int32(0)))
    return best, climbs


def are_near(
    signals: Float[Array, "signals L"], signal: Vector, radius: Array, group: Group
) -> Bool[Array, " signals"]:
    """Which signals have an image within `radius` of `signal`. It is cheaper and rougher than `distance`."""
    offset = signal.mean()
    signals, signal = signals - offset, signal - offset
    overlaps = jax.vmap(lambda other: cross_correlation(signal, other, group).max())(signals)
    return (signals**2).sum(1) + (signal**2).sum() - 2 * overlaps <= radius**2


def _spread(signal: Vector) -> Array:
    return jnp.linalg.norm(signal - signal.mean())


def _inversion_starts(length: int) -> int:
    return min(max(_INVERSION_WORK // length**2, _FEWEST_STARTS), _MOST_STARTS)


def _invert(problem: Problem, moments: Moments, random: Float[Array, "starts L"]) -> Float[Array, "starts L"]:
    """Solutions of the moment equations within the restriction, from many starts."""
    count = _inversion_starts(problem.length)
    iterations = min(max(_ITERATION_WORK // problem.length**2, _FEWEST_ITERATIONS), _MOST_ITERATIONS)
    free = iterate(jax.vmap(moments.improve), random[:count], iterations, _SETTLED)
    if problem.restrict is None:
        return free

    def best_placed(signal: Vector) -> Vector:
        images = orbit(signal, problem.group)
        return images[((images - problem.restricted(images)) ** 2).sum(1).argmin()]

    def step(signal: Array) -> Array:
        return problem.restricted(moments.improve(signal, inertia=2 * (moments.magnitudes**2).mean()))

    # Where the bispectrum is lost in noise, the power spectrum and the restriction can still fix the signal.
    signals = jnp.concatenate([lax.map(best_placed, free), random[count:]])
    return iterate(jax.vmap(step), problem.restricted(signals), iterations, _SETTLED)
