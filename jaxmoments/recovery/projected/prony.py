"""Fan and Li (2023), Algorithm 3, with its d problems in the plane solved as one batch."""

import jax.numpy as jnp

from ..._core.domains import Everywhere, Triangle
from ..._core.status import Status
from ..line import batch as line
from ..line.prony import prony as line_prony
from ..plane import batch as plane
from ..plane.refinement import Project
from .answers import Answers, Found, batch_first
from .questions import Axes


def prony(answers: Answers, questions: Axes, _: Project | None) -> Found:
    """Lines 3 to 15. The moments along the anchor alone are the first column of any answer."""
    k, dtype, limits = len(answers.moments) // 2, answers.moments.dtype, answers.limits
    moments = batch_first(answers.moments[:, :, 0])
    noise = None if answers.noise is None else batch_first(answers.noise[:, :, 0])
    ends = (jnp.zeros((), dtype), jnp.ones((), dtype)) if questions.in_simplex else ()

    along = None if noise is None else noise[0, ..., 0]
    nodes = line.solve_batch(moments[0, ..., 0], along, *ends, solver=line_prony, k=k, limits=limits)  # Line 3
    domain = Triangle if questions.in_simplex else Everywhere
    planes = plane.solve_batch(moments, noise, domain=domain, method="prony", limits=limits)  # Line 6

    # Line 9. The paper's √ε is unknown; the heaviest spike always passes this threshold.
    mass = moments[..., 0, 0]
    error = limits.eps if noise is None else limits.eps + noise[..., 1, 0] / mass
    heavy = planes.mixture.weights > (mass * jnp.minimum(error**0.25, 0.5 / k))[..., None]
    gaps = abs(nodes.mixture.locations[..., None] - planes.mixture.locations[..., None, :, 0])
    nearest = jnp.where(heavy[..., None, :], gaps, jnp.inf).argmin(-1)
    coordinates = jnp.take_along_axis(planes.mixture.locations[..., 1], nearest, -1) / questions.length  # Line 10

    statuses = jnp.concatenate([nodes.status[None], planes.status])
    refuted, converged = (statuses == Status.INCONSISTENT).any(0), (statuses == Status.OK).all(0)
    return Found(coordinates.transpose(2, 0, 1), nodes.mixture.weights.T, nodes.rank, refuted, converged)
