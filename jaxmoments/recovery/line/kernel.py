"""What surrounds either solver on the line: bad values, units, the residual and the status."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float, Int

from ..._core.binary import power_of_two
from ..._core.domains import confine
from ..._core.storing import store
from ..._core.unrolled import largest, nonzero, place, positions, row_index, total
from ..verdict import exceeds_bound, faults_in, judged
from .certificate import inconsistent
from .problem import Problem, Solution, Units

# A mixture whose moments match within rounding ** MATCHED, relatively, shows by itself that the input is consistent.
MATCHED = 2 / 3
# Up to this many terms, the moments of the result are written out, which runs faster and compiles more slowly.
UNROLLED_TERMS = 128

Solver = Callable[[Problem, int], Solution]


class _Outcome(NamedTuple):
    """A mixture in the units of the input, its largest residual and its rank."""

    locations: Float[Array, "k batch"]
    weights: Float[Array, "k batch"]
    residual: Float[Array, " batch"]
    rank: Int[Array, " batch"]


def solve_chunk(solver: Solver, problem: Problem, k: int, must_match: bool) -> tuple[Array, ...]:
    """Locations, weights, residual, status and rank. With `must_match`, `OK` requires moments within their bounds."""
    dtype = problem.moments.dtype
    mass, mass_noise = problem.moments[0], 0 if problem.noise is None else problem.noise[0]
    valid = store(_valid(problem) & (mass >= -mass_noise))
    massive = valid & (mass > mass_noise)

    usable = problem.truncate_to_range()
    units = Units.of(usable)
    found = solver(units.rescale(problem, massive), k)
    spare = (0, k - len(found.weights)), (0, 0)
    length = power_of_two(units.length, dtype)
    locations = jnp.where(massive, found.locations * length, 0)
    locations = store(jnp.pad(confine(locations, problem.support), spare, "edge"))
    weights = store(jnp.pad(found.weights * jnp.where(massive, mass, 0), spare))

    fixed = lax.stop_gradient(problem)
    misfits = _misfits(*lax.stop_gradient((locations, weights)), fixed.moments)
    allowed = fixed.errors_at(problem.rounding**MATCHED, length)
    suspect = valid & (largest(misfit - bound for misfit, bound in zip(misfits, allowed, strict=True)) > 0)
    converged = found.converged
    if must_match:
        # Rounding a location by an ulp changes moment t by t ulps, and each of the k weights adds about two.
        bounds = fixed.errors_at(problem.rounding * (2 * k + row_index(allowed).astype(dtype)), length)
        converged &= ~largest(exceeds_bound(misfit, bound) for misfit, bound in zip(misfits, bounds, strict=True))
    outcome = _Outcome(locations, weights, largest(misfits), jnp.where(massive, found.rank, 0))

    def examine_suspects() -> tuple[_Outcome, Array]:
        refuted = suspect & inconsistent(units.rescale(lax.stop_gradient(usable), valid), k)
        if problem.noise is not None:
            return outcome, refuted
        return optax.tree.where(suspect, _drop_spurious_atom(outcome, misfits, fixed, allowed), outcome), refuted

    final, refuted = lax.cond(suspect.any(), examine_suspects, lambda: (outcome, suspect))
    return *judged((final.locations, final.weights, final.residual), valid, refuted, converged), final.rank


def _drop_spurious_atom(outcome: _Outcome, misfits: Sequence[Array], problem: Problem, tolerances: Array) -> _Outcome:
    """Return `outcome` without its atom farthest from zero, where that has a negligible weight and worsens `misfits`.

    Rounding can pass for such an atom, whose powers then swamp the moments that a rule of low rank does not use.
    """
    first, last = outcome.locations[0], outcome.locations[-1]
    is_kept = store((outcome.weights > 0) & (outcome.locations != jnp.where(abs(first) > abs(last), first, last)))
    weights = jnp.where(is_kept, outcome.weights, 0)
    mass, kept_mass = store((total(outcome.weights), total(weights)))
    # Atoms of zero weight come last, and lie on the last one that is kept.
    order = positions(jnp.where(is_kept, outcome.locations, jnp.inf))
    locations = jnp.where(is_kept, outcome.locations, store(largest(jnp.where(is_kept, outcome.locations, first))))
    locations, weights = store((place(locations, order), place(weights * store(mass / nonzero(kept_mass)), order)))

    def compute_excess(misfits: Sequence[Array]) -> Array:
        return largest(misfit / tolerance for misfit, tolerance in zip(misfits, tolerances, strict=True))

    remaining = _misfits(*lax.stop_gradient((locations, weights)), problem.moments)
    is_spurious = (mass - kept_mass < tolerances[0]) & (compute_excess(remaining) < compute_excess(misfits))
    pruned = _Outcome(locations, weights, largest(remaining), outcome.rank - 1)
    return optax.tree.where(store(is_spurious), pruned, outcome)


def _valid(problem: Problem) -> Array:
    sound = ~largest(faults_in(problem.moments, problem.noise))
    return sound if problem.support is None else sound & (problem.support[0] < problem.support[1])


def _misfits(locations: Any, weights: Any, moments: Array) -> Sequence[Array]:
    """How far each moment of the mixture is from the given one."""

    def step(terms: Any, moment: Array) -> tuple[Any, Array]:
        return jax.tree.map(jnp.multiply, terms, locations), abs(total(terms) - moment)

    if len(moments) * len(weights) > UNROLLED_TERMS:
        return list(lax.scan(step, weights, moments)[1])
    terms, locations, misfits = list(weights), list(locations), []
    for moment in moments:
        terms, misfit = step(terms, moment)
        misfits.append(misfit)
    return misfits
