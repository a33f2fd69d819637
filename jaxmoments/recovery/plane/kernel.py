"""What surrounds either solver in the plane: bad values, units, the domain, the residual and the status."""

from functools import partial

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..._core.binary import power_of_two
from ..._core.domains import Domain
from ..._core.precision import Limits
from ..._core.storing import store
from ..._core.unrolled import largest, place, positions, total
from ...linalg.bivariate import Table, entries, moments_of
from ..verdict import exceeds_bound, faults_in, judged
from .basis import orthonormal, quadrature
from .certificate import lost, outside, too_many
from .problem import Spikes, compute_error_bounds, rescaled, shifts_of, units_of
from .prony import prony
from .refinement import refine


def solve_chunk(
    moments: Table, noise: Table | None, *parameters: Array, domain: type[Domain], method: str, limits: Limits
) -> tuple[Array, ...]:
    """Locations, weights, residual, status and rank. `parameters` are those of the domain."""
    mass, mass_noise = moments[0, 0], 0 if noise is None else noise[0, 0]
    valid = ~largest(entries(faults_in(moments, noise)).values()) & domain.exists(*parameters) & (mass >= -mass_noise)
    valid, massive = store((valid, valid & (mass > mass_noise)))

    units = units_of(moments, noise, limits)
    # Algorithm 2 takes the axes as the parts of one number, so they share a unit.
    length = units.length if method == "auto" else jnp.broadcast_to(largest(units.length), units.length.shape)
    units = units._replace(length=store(jnp.where(massive, length, 0)))
    problem = rescaled(moments, noise, units, limits, massive)
    lengths = store(power_of_two(units.length, moments.dtype))[:, None]
    parameters = tuple(jnp.where(valid, parameter, 1)[:, None] for parameter in parameters)

    def project(points: Float[Array, "2 k batch"]) -> Array:
        return domain.nearest(points, *parameters)

    def project_scaled(points: Float[Array, "2 k batch"]) -> Array:
        return project(points * lengths) / lengths

    basis = orthonormal(problem if method == "auto" else lax.stop_gradient(problem))
    if method == "auto":
        start = quadrature(problem, basis)
        fit, converged = refine(problem, start, project_scaled if domain.is_bounded else None), True
    else:
        start, converged = prony(problem, basis.rank if noise is None else None, project_scaled)
        fit = start
    locations = store(project(_locate_atoms(fit) * lengths))
    weights = store(fit.weights / total(fit.weights) * jnp.where(massive, mass, 0))

    misfits = store(abs(lax.stop_gradient(moments - moments_of(locations[0], locations[1], weights, len(moments)))))
    problem, basis = lax.stop_gradient((problem, basis))
    scaled = store(misfits * power_of_two(shifts_of(units, moments), moments.dtype))
    if method == "auto" and noise is None:
        converged = ~(massive & lost(problem, scaled))
    elif method == "auto" and noise is not None:
        bounds = jnp.where(massive, compute_error_bounds(problem, units), noise)
        converged = ~largest(entries(exceeds_bound(misfits, bounds)).values())
    suspect = store(massive & largest(entries(~(scaled <= problem.errors)).values()))
    refuted = suspect & (basis.negative | too_many(problem, basis))
    if domain.is_bounded:
        # The fit keeps to the domain, so it is the start that shows where the moments put the mass.
        found = lax.stop_gradient(_locate_atoms(start))
        strays = store(suspect & largest(largest(project_scaled(found) != found)))
        fixed = lax.stop_gradient(parameters)
        beyond = partial(outside, problem, basis, found, lengths, lambda points: domain.nearest(points, *fixed))
        refuted |= strays & lax.cond(strays.any(), beyond, lambda: strays)

    results = *in_order(locations, weights), largest(entries(misfits).values())
    return *judged(results, valid, refuted, converged), jnp.where(massive, basis.rank, 0)


def _locate_atoms(spikes: Spikes) -> Float[Array, "2 k batch"]:
    """Return the locations, with each atom of zero weight on the first one."""
    return store(jnp.stack([jnp.where(spikes.weights > 0, axis, axis[0]) for axis in spikes[:2]]))


def in_order(locations: Float[Array, "dim k batch"], weights: Array) -> tuple[Float[Array, "k dim batch"], Array]:
    """The spikes by increasing first coordinate, with the spare ones last."""
    order = positions(jnp.where(weights > 0, locations[0], jnp.inf))
    return place(locations.swapaxes(0, 1), order[:, None]), place(weights, order)
