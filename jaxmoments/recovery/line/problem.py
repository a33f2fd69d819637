"""A chunk of problems on the line, in units in which its moments are of order one."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..._core.binary import exponent, power_of_two
from ..._core.storing import store
from ..._core.unrolled import largest, row_index

# Float32 resolves fewer atoms than this many moments describe. Further atoms get no weight.
FLOAT32_MAX_ORDER = 24

# The lower and the upper end.
Interval = tuple[Float[Array, " batch"], ...]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    """What a solver is given. `noise` is None where the only error is rounding, and `support` for the whole line."""

    moments: Float[Array, "order batch"]
    noise: Float[Array, "order batch"] | None
    support: Interval | None
    floor: Float[Array, "order batch"] | float  # The error that underflow can leave.
    rounding: float = dataclasses.field(metadata={"static": True})

    @property
    def errors(self) -> Float[Array, "order batch"]:
        """A positive bound on the error of each moment, for spikes at distances of order one."""
        return self.errors_at(self.rounding, 1)

    def errors_at(self, rounding: Array | float, length: Array | float) -> Float[Array, "order batch"]:
        """`errors` for another rounding, and spikes at about this distance from the origin."""
        # Rounding is relative to E|x|ᵗ, which cancellation can make much larger than an odd moment.
        sizes = abs(lax.stop_gradient(self.moments))
        before = length * jnp.pad(sizes[:-1], ((1, 0), (0, 0)))
        errors = rounding * jnp.where(row_index(sizes) % 2 == 1, jnp.maximum(sizes, before), sizes) + self.floor
        return errors if self.noise is None else errors + self.noise

    def truncate_to_range(self) -> "Problem":
        """Return the problem without the moments whose orthogonal polynomials would leave the range of its dtype."""
        if self.moments.dtype != jnp.float32:
            return self
        moments, noise, floor = jax.tree.map(
            lambda rows: rows[:FLOAT32_MAX_ORDER] if jnp.ndim(rows) else rows, (self.moments, self.noise, self.floor)
        )
        return dataclasses.replace(self, moments=moments, noise=noise, floor=floor)


class Solution(NamedTuple):
    """What a solver returns. Locations are sorted, and weights sum to one."""

    locations: Float[Array, "k batch"]
    weights: Float[Array, "k batch"]
    rank: Int[Array, " batch"]
    converged: Bool[Array, " batch"]


class Units(NamedTuple):
    """Units of mass and of length, as exponents of two, so that changing to them rounds nothing."""

    mass: Int[Array, " batch"]
    length: Int[Array, " batch"]

    @classmethod
    def of(cls, problem: Problem) -> "Units":
        """The units in which the mass is near one, no moment is much larger, and the errors do not grow."""
        moments, noise = abs(problem.moments), problem.noise
        exponents = exponent(moments if noise is None else moments + abs(noise))
        growth = [(exponents[t] - exponents[0]).astype(jnp.float32) / t for t in range(1, len(moments))]
        if noise is not None and len(moments) > 2:
            errors = exponent(abs(noise) + problem.rounding * moments)
            rise = (errors[-1] - errors[1]).astype(jnp.float32) / (len(moments) - 2)
            growth.append(jnp.where(noise[1] > 0, rise, -jnp.inf))
        return cls(exponents[0], store(jnp.floor(largest(growth) + 0.5).astype(jnp.int32)))

    def rescale(self, problem: Problem, keep: Bool[Array, " batch"]) -> Problem:
        """The problems in these units. Those not kept get a stand-in, so that no NaN reaches a loop or a gradient."""
        index, dtype = row_index(problem.moments), problem.moments.dtype
        shifts = -self.mass - index * self.length
        per_moment, per_length = power_of_two(shifts, dtype), power_of_two(-self.length, dtype)
        support = problem.support and tuple(
            jnp.where(keep, end * per_length, stand_in) for end, stand_in in zip(problem.support, (-1, 1), strict=True)
        )
        return Problem(
            store(jnp.where(keep, problem.moments * per_moment, index == 0)),
            None if problem.noise is None else store(jnp.where(keep, problem.noise * per_moment, 0)),
            support,
            underflow(problem.floor, jnp.where(keep, shifts, 0), problem.moments),
            problem.rounding,
        )


def underflow(tiny: Array | float, shifts: Int[Array, "order *rest"], moments: Array) -> Array:
    """The error that underflow can have left in moments that were since multiplied by 2 ** shifts."""
    # A moment within 2 ** (order / 2) of underflow may have a unit that is out of range. And the solvers square errors
    # and divide by them, so the result keeps to the middle quarter of the exponents.
    widest = jnp.finfo(moments.dtype).maxexp // 4
    floor = exponent(jnp.asarray(tiny, moments.dtype)) + len(moments) // 2 + 2 + shifts
    return power_of_two(jnp.clip(floor, -widest, widest), moments.dtype)
