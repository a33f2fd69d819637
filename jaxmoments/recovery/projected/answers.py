"""What the solvers in d dimensions are given, and what they return."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..._core.precision import Limits
from .questions import Questions


class Given(NamedTuple):
    """The questions, their answers by channel and anchor, the bounds on any answer, and the domain's parameters."""

    questions: Questions
    moments: Array
    noise: Array | None
    parameters: tuple[Array, ...]

    def ranks(self) -> Any:
        """How many axes of each array belong to one problem."""
        noise = None if self.noise is None else 2
        return jax.tree.map(jnp.ndim, self.questions), 4, noise, [1] * len(self.parameters)


class Answers(NamedTuple):
    """The moments in the plane of each anchor and channel, all valid. `noise` is None for rounding only."""

    moments: Float[Array, "2*k 2*k anchors channels batch"]
    noise: Float[Array, "2*k 2*k 1 1 batch"] | None
    limits: Limits


class Found(NamedTuple):
    """Spikes that may still lie outside the domain, with weights of any positive sum, and the fit that gave them."""

    locations: Float[Array, "k dim batch"]
    weights: Float[Array, "k batch"]
    rank: Int[Array, " batch"]
    refuted: Bool[Array, " batch"] | bool
    converged: Bool[Array, " batch"] | bool
    fit: tuple[Array, ...] = ()
    error_bounds: Float[Array, "2*k 2*k anchors channels batch"] | None = None  # If `OK` requires matching moments.


def batch_first(table: Float[Array, "n n *rest"]) -> Float[Array, "*rest n n"]:
    """A table as the public recoveries take it."""
    return jnp.moveaxis(table, (0, 1), (-2, -1))
