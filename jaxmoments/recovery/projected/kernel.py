"""What surrounds either solver in d dimensions: bad values, the domain, the residual and the status."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ..._core.domains import Domain
from ..._core.precision import Limits
from ...linalg.bivariate import degrees_of, moments_of, triangle
from ..plane.kernel import in_order
from ..plane.refinement import Project
from ..verdict import exceeds_bound, faults_in, judged
from .answers import Answers, Found, Given


def solve_chunk(
    solver: Callable[[Answers, Any, Project | None], Found], given: Given, domain: type[Domain], limits: Limits
) -> tuple[Array, ...]:
    """Locations, weights, residual, status and rank, and then the solver's own fit."""
    questions, moments, noise, parameters = given
    moments = triangle(moments.transpose(2, 3, 1, 0, 4))
    noise = None if noise is None else triangle(noise[:, :, None, None])
    masses, mass_noise = moments[0, 0], 0 if noise is None else noise[0, 0]
    valid = (
        ~faults_in(moments, noise).any((0, 1, 2, 3)) & (masses >= -mass_noise).all((0, 1)) & domain.exists(*parameters)
    )
    massive = valid & (masses > mass_noise).all((0, 1))
    parameters = tuple(jnp.where(valid, parameter, 1)[:, None] for parameter in parameters)
    # A stand-in keeps NaN out of the other problems' gradients.
    usable = jnp.where(massive, moments, (degrees_of(moments) == 0).astype(moments.dtype))
    answers = Answers(usable, None if noise is None else jnp.where(massive, noise, 0), limits)

    def project(points: Array) -> Array:
        return domain.nearest(points, *parameters)

    found = solver(answers, questions, project if domain.is_bounded else None)
    mass = jnp.where(massive, usable[0, 0].mean((0, 1)), 0)
    shares = found.weights / found.weights.sum(0)
    locations, weights = in_order(project(found.locations.swapaxes(0, 1)), shares * mass)

    x, y = questions.along_anchors(locations)[:, :, None], questions.along_channels(locations)[:, None]
    misfits = abs(lax.stop_gradient(triangle(moments - moments_of(x, y, weights[:, None, None], len(moments)))))
    results, converged = (locations, weights, misfits.max((0, 1, 2, 3))), found.converged
    if noise is not None and found.error_bounds is not None:
        converged = ~exceeds_bound(misfits, jnp.where(massive, found.error_bounds, noise)).any((0, 1, 2, 3))
    refuted, rank = massive & found.refuted, jnp.where(massive, found.rank, 0)
    return *judged(results, valid, refuted, converged), rank, *found.fit
