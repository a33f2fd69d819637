"""Which planes to ask an oracle about: each of a few anchor directions, paired with each of many channels.

The questions do not depend on the answers, so one set serves a whole batch.
"""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

# With three, two spikes are confused only if they nearly coincide along all of them.
ANCHORS = 3


class Questions(eqx.Module):
    """Anchors, and channels that span the space. In a solver, every array has the problems on a further, last axis."""

    anchors: Float[Array, "anchors dim"]

    @property
    @abc.abstractmethod
    def count(self) -> int:
        """How many channels there are."""

    @abc.abstractmethod
    def channel(self, index: Int[Array, ""]) -> Float[Array, " dim"]:
        """One channel's direction."""

    @abc.abstractmethod
    def along_channels(self, points: Float[Array, "k dim batch"]) -> Float[Array, "k channels batch"]:
        """The inner products of points with every channel."""

    def along_anchors(self, points: Float[Array, "k dim batch"]) -> Float[Array, "k anchors batch"]:
        """The inner products of points with every anchor."""
        return (self.anchors * points[:, None]).sum(2)

    def planes(self, index: Int[Array, ""]) -> Float[Array, "anchors dim 2"]:
        """The questions that pair one channel with each anchor."""
        return jnp.stack([self.anchors, jnp.broadcast_to(self.channel(index), self.anchors.shape)], -1)


class Axes(Questions):
    """The questions of Algorithm 3: one random direction, and the coordinate axes times `length`."""

    in_simplex: bool = eqx.field(static=True)

    @classmethod
    def draw(cls, key: Array, dim: int, dtype: np.dtype, in_simplex: bool) -> "Axes":
        """Lines 2, 3 and 6, which map the simplex into the triangle."""
        direction = jax.random.normal(key, (1, dim), dtype)
        direction /= jnp.linalg.norm(direction)
        return cls((direction + 1) / 4 if in_simplex else direction, in_simplex)

    @property
    def length(self) -> float:
        """That of a channel."""
        return 0.5 if self.in_simplex else 1.0

    @property
    def count(self) -> int:
        return self.anchors.shape[1]

    def channel(self, index: Array) -> Array:
        return self.length * jax.nn.one_hot(index, self.count, dtype=self.anchors.dtype)

    def along_channels(self, points: Array) -> Array:
        return self.length * points


class Waves(Questions):
    """Directions with entries near ±1, which spread the spikes far wider than the axes do against the same noise.

    The channels are the anchors themselves, and then Hartley's orthogonal waves with random signs.
    """

    signs: Float[Array, " dim"]
    wave: Float[Array, " dim"]

    @classmethod
    def draw(cls, key: Array, dim: int, dtype: np.dtype) -> "Waves":
        """Random anchors, made as nearly orthogonal as the dimension allows."""
        angles = jax.random.uniform(key, (ANCHORS + 1, dim), dtype, maxval=np.pi)
        left, _, right = jnp.linalg.svd(jnp.cos(angles[1:]), full_matrices=False)
        anchors = jnp.matmul(left, right, precision="highest")
        wave = jnp.cos(2 * np.pi / dim * jnp.arange(dim, dtype=dtype) - np.pi / 4)
        signs = jnp.where(angles[0] < np.pi / 2, 1, -1).astype(dtype)
        return cls(jnp.clip(anchors / abs(anchors).max(1, keepdims=True), -1, 1), signs, wave)

    @property
    def count(self) -> int:
        return ANCHORS + len(self.signs)

    def channel(self, index: Array) -> Array:
        dim = len(self.signs)
        wave = self.signs * self.wave[(index - ANCHORS) * jnp.arange(dim, dtype=index.dtype) % dim]
        return jnp.where(index < ANCHORS, self.anchors[index % ANCHORS], wave)

    def along_channels(self, points: Array) -> Array:
        waves = _hartley(points * self.signs)
        return jnp.concatenate([self.along_anchors(points), waves], 1)

    def move_to_anchor_values(
        self, points: Float[Array, "k dim batch"], values: Float[Array, "k anchors batch"]
    ) -> Array:
        """Return the nearest points with these `values` along the anchors, or a compromise if there are too many."""
        directions = self.anchors / (self.anchors**2).sum(1, keepdims=True) * min(1, len(self.signs) / ANCHORS)
        return points + ((values - self.along_anchors(points))[:, :, None] * directions).sum(1)

    def points_with(self, along_channels: Float[Array, "k channels batch"]) -> Float[Array, "k dim batch"]:
        """The inverse of `along_channels`, which multiplies lengths by √(2 / dim)."""
        return _hartley(along_channels[:, ANCHORS:]) * self.signs * (2 / len(self.signs))


def _hartley(rows: Float[Array, "k dim batch"]) -> Array:
    """Σ_j rows[:, j] cos(2π j t / dim - π / 4), for each t."""
    spectrum = jnp.fft.fft(rows, axis=1)
    return (spectrum.real - spectrum.imag) * 0.5**0.5
