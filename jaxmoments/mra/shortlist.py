"""Sparse signals that fit the first three moments, found with no hint of the support.

Phase retrieval finds them where noise hides the bispectrum, and its inversion where they are too dense for
phase retrieval. The power spectrum leaves sign, reflection and homometric twins open, so the third moment ranks them.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._core.groups import Group, mirror
from .._core.objective import Matrix, Objective, Vector
from ..phase import rrr
from ..phase.constraints import Constraints
from ..phase.polish import polish
from .fourier import matmul
from .inversion import Moments
from .problem import Problem
from .pursuit import pursue
from .search import Starts, are_near, propose, standard_moments
from .sparse import Sparse, keep_largest, significance
from .summary import Summary

# RRR has as many walkers as hold this many values, within these bounds, and each makes this many strides.
_WALKER_VALUES, _FEWEST_WALKERS, _MOST_WALKERS, _STRIDES = 2**14, 16, 128, 64
# Walkers assume from this many entries up to this share of the length, beyond which phase retrieval fails.
_FEWEST_ENTRIES, _DENSEST = 2, 0.25
# The share of its misfit that a step of polishing must gain.
_STALL = 0.01
# Solutions of the bispectrum that are tried, each cut to this many sparsities.
_INVERSIONS, _CUTS = 4, 4
# Guesses that climb on the moments: as many as hold this many entries of a bispectrum, within these bounds.
_CLIMB_VALUES, _FEWEST_CLIMBS, _MOST_CLIMBS = 2**18, 4, 16
# Signals closer than this share of their norm lead to the same maximum.
_SAME_BASIN = 0.3
# The most rivals that go on to the likelihood. The moments put a rival within these nats, plus this share of the
# best misfit, which is large where the moments are a poor stand-in for the likelihood.
_MOST_RIVALS, _RIVAL_NATS, _RIVAL_SHARE = 4, 10.0, 1e-3
# The search goes on until this many guesses and climbs have landed in the best basin, for at most so many rounds.
_SIGHTINGS, _MOST_ROUNDS = 6, 16
# The chance that an entry of a rival is kept when it is regrown.
_KEPT = 0.6


class _Rivals(NamedTuple):
    """The best signals so far, one from each basin."""

    signals: Float[Array, "rivals L"]
    merits: Float[Array, " rivals"]
    sightings: Int[Array, ""]  # Of the first.
    rounds: Int[Array, ""]


class _MomentFit(Objective):
    """The log-likelihood as the first three moments give it, at a cost that does not grow with n."""

    moments: Moments
    count: Float[Array, ""]
    sigma: Float[Array, ""]
    problem: Problem

    def value(self, position: Vector) -> Array:
        misfit = self.moments.misfit(position)
        if self.problem.known_sigma is None:
            # An error in σ moves the whole power spectrum alike, and only the rows' means speak against it.
            weights = self.moments.weights**2
            excess = matmul(weights, abs(self.moments.spectrum(position)) ** 2 - self.moments.power)
            misfit -= excess**2 / (4 * (weights.sum() + 1))
        return -self.count * misfit

    def guess_information(self, position: Vector) -> Matrix:
        known = dataclasses.replace(self.problem, known_sigma=self.sigma * self.problem.rows.scale, log_prior=None)
        return known.guess_information(position) * (self.count / known.count)


def shortlist(problem: Problem, summary: Summary, sigma: Array, sparse: Sparse, key: PRNGKeyArray) -> Starts:
    """Distinct sparse signals, best first. They count as informed if the best has turned up often enough."""
    length, group = problem.length, problem.group
    fit = _MomentFit(standard_moments(problem, summary, sigma), summary.count, sigma, problem)
    inverted = propose(problem, summary, sigma, key, _INVERSIONS).signals
    cuts = _ladder(sparse.most(length), _CUTS)
    inverted = jax.vmap(lambda count: keep_largest(inverted, count, sparse.symmetric))(cuts).reshape(-1, length)
    climbs = min(max(_CLIMB_VALUES // length**2, _FEWEST_CLIMBS), _MOST_CLIMBS)

    def search(state: _Rivals) -> _Rivals:
        retrieval_key, kick_key = jax.random.split(jax.random.fold_in(key, state.rounds))
        retrieved = _retrieve(fit, sparse, retrieval_key)
        retrieved = retrieved if sparse.symmetric else jnp.concatenate([retrieved, mirror(retrieved)])
        guesses = jnp.concatenate([retrieved, -retrieved, inverted * (state.rounds == 0)])
        # A guess with more entries fits more of the noise, which is no merit.
        entries = (guesses != 0).sum(1, dtype=sigma.dtype) / (2 if sparse.symmetric else 1)
        starts, _ = _distinct(guesses, lax.map(fit.value, guesses) - significance(length) * entries, climbs, group)
        # A rival is often partly right, so later rounds also regrow the rivals from some of their entries.
        regrown = (state.rounds > 0) & (jnp.arange(climbs) >= climbs // 2)
        kept = jax.random.bernoulli(kick_key, _KEPT, (climbs, length))
        kept = kept[:, jnp.minimum(jnp.arange(length), -jnp.arange(length) % length)] if sparse.symmetric else kept
        starts = jnp.where(regrown[:, None], kept * state.signals[jnp.arange(climbs) % _MOST_RIVALS], starts)
        climbed = lax.map(lambda start: pursue(fit, start, sparse, length), starts)

        pool = jnp.concatenate([state.signals, climbed.point.position]), jnp.concatenate([state.merits, climbed.merit])
        signals, merits = _distinct(*pool, _MOST_RIVALS, group)
        witnesses = jnp.concatenate(
            [state.signals[:1], guesses, jnp.where(regrown[:, None], 0, climbed.point.position)]
        )
        agree = _in_basin(witnesses, signals[0], group)
        sightings = agree[0] * state.sightings + agree[1:].sum(dtype=jnp.int32)
        return _Rivals(signals, merits, sightings, state.rounds + 1)

    def unfinished(state: _Rivals) -> Array:
        return (state.sightings < _SIGHTINGS) & (state.rounds < _MOST_ROUNDS) & jnp.isfinite(summary.mean)

    none = jnp.int32(0)
    blank = _Rivals(
        jnp.zeros((_MOST_RIVALS, length), sigma.dtype), jnp.full(_MOST_RIVALS, -jnp.inf, sigma.dtype), none, none
    )
    signals, merits, sightings, _ = lax.while_loop(unfinished, search, blank)
    rivals = (merits >= merits[0] - _RIVAL_NATS - _RIVAL_SHARE * abs(merits[0])).sum(dtype=jnp.int32).clip(1)
    return Starts(signals, rivals, sightings >= _SIGHTINGS)


def _retrieve(fit: _MomentFit, sparse: Sparse, key: PRNGKeyArray) -> Float[Array, "walkers L"]:
    """The best signal that each RRR walker meets. They differ in the sparsity that they assume, and in an unknown σ."""
    moments, length = fit.moments, fit.problem.length
    walkers = min(max(_WALKER_VALUES // length, _FEWEST_WALKERS), _MOST_WALKERS)
    most = min(sparse.most(length), max(int(_DENSEST * length), _FEWEST_ENTRIES))
    trusting = 0 if sparse.s == "auto" else walkers // 2
    sparsities = jnp.concatenate([jnp.full(trusting, most, jnp.int32), _ladder(most, walkers - trusting)])
    # The standard error of σ² from the rows' means. That from their spectra is similar.
    doubt = (fit.sigma / moments.unit) ** 2 * jnp.sqrt(2 / fit.count) * (fit.problem.known_sigma is None)

    def walk(sparsity: Array, key: PRNGKeyArray) -> Array:
        noise_key, start_key = jax.random.split(key)
        power = moments.power + doubt * jax.random.normal(noise_key, dtype=doubt.dtype)
        power = power.clip(0).at[0].set(moments.total**2)
        norm = jnp.sqrt(power.sum()) + jnp.finfo(power.dtype).tiny
        magnitudes = (jnp.sqrt(length * power[: length // 2 + 1]) / norm).astype(jnp.float32)
        constraints = Constraints(magnitudes, jnp.ones(magnitudes.shape, bool), sparsity, symmetric=sparse.symmetric)

        def stride(_: Array, state: tuple[rrr.Walker, tuple[Array, Array]]) -> tuple[rrr.Walker, tuple[Array, Array]]:
            walker, outside = rrr.stride(constraints, state[0])
            return walker, optax.tree.where(outside < state[1][0], (outside, walker.estimate), state[1])

        walker = rrr.start(constraints, start_key, (length,))
        _, (_, best) = lax.fori_loop(0, _STRIDES, stride, (walker, (jnp.float32(jnp.inf), walker.estimate)))
        signal = polish(constraints, best, _STALL).signal.astype(norm.dtype)
        return moments.unit * norm * keep_largest(signal, sparsity, sparse.symmetric)

    return jax.vmap(walk)(sparsities, jax.random.split(key, walkers))


def _ladder(most: int, count: int) -> Int[Array, " count"]:
    """Sparsities up to `most`, in equal ratios."""
    return jnp.asarray(np.geomspace(min(_FEWEST_ENTRIES, most), most, count).round(), jnp.int32)


def _distinct(
    signals: Float[Array, "signals L"], merits: Float[Array, " signals"], count: int, group: Group
) -> tuple[Float[Array, "count L"], Float[Array, " count"]]:
    """The best signal of each of the best basins. Once there are no more, the merit is -∞."""

    def take(merits: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        best = signals[merits.argmax()]
        return jnp.where(_in_basin(signals, best, group), -jnp.inf, merits), (best, merits.max())

    return lax.scan(take, jnp.where(jnp.isnan(merits), -jnp.inf, merits), length=count)[1]


def _in_basin(signals: Float[Array, "signals L"], signal: Float[Array, " L"], group: Group) -> Bool[Array, " signals"]:
    return are_near(signals, signal, _SAME_BASIN * jnp.linalg.norm(signal), group)
