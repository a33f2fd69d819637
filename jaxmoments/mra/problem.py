"""The log-posterior that `fit` maximises."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.groups import Group, cross_correlation
from .._core.objective import DataObjective, Matrix, Point, Rounding, Vector
from .._core.rows import Rows
from .baselines import BaselineFreeRows, Baselines, remove_baselines
from .curvature import guess_missing_information, missing_information
from .fourier import matmul
from .likelihood import total_log_likelihood
from .residuals import cancellation_limit, cancels
from .restrictions import Restriction, project

# Rows that are read to choose the origin and the unit.
_PILOT_ROWS = 64
# Rounding errors, in units of the dtype's epsilon, of a sum over rows and of a correlation.
_SUM_ERROR, _CORRELATION_ERROR = 16, 4
# Two images tie if the exponent of a typical row favours one by less than this.
_TIE = 25
# Rounding counts as noise of this many epsilons. It bounds the likelihood of noise-free data as sigma falls.
_LEAST_NOISE = 128


class Problem(DataObjective):
    """Observations in standard units, so that neither their origin nor their unit affects the search.

    A position is a signal in those units, followed by log σ when σ is unknown. Its part outside the restriction is
    pinned to zero by a penalty, which keeps shapes fixed under a traced mask.
    """

    rows: Rows
    known_sigma: Array | None
    restrict: Restriction | None
    log_prior: Callable[[Array], Any] | None
    group: Group = eqx.field(static=True)

    @staticmethod
    def of(rows: Rows, sigma: Array | None, restrict: Restriction | None, log_prior: Any, group: Group) -> "Problem":
        """The problem for raw observations."""
        pilot = rows.spaced(_PILOT_ROWS)
        offset = pilot.mean()
        scale = abs(pilot - offset).mean() + (0 if sigma is None else sigma)
        scale = jnp.where(scale > 0, scale, jnp.where(offset == 0, 1, abs(offset)))
        return Problem(rows.standardized(offset, scale), sigma, restrict, log_prior, group)

    @property
    def count(self) -> int:
        return self.rows.shape[0]

    @property
    def length(self) -> int:
        """The length of the signal."""
        return self.rows.shape[1]

    @property
    def baselines(self) -> Baselines | None:
        """The rows' means, if they may have been removed."""
        return self.rows.baselines if isinstance(self.rows, BaselineFreeRows) else None

    def remove_baselines(self, has_baselines: Array | None) -> "Problem":
        """Return the problem in which the rows' means have no effect on σ if `has_baselines`."""
        if has_baselines is None:
            return self
        return dataclasses.replace(self, rows=remove_baselines(self.rows, has_baselines))

    def restricted(self, signal: Array) -> Array:
        """The projection of a signal in standard units. Moving the origin makes it affine."""
        if self.restrict is None:
            return signal
        ones = jnp.ones_like(signal)
        return self.restrict.apply(signal) + self.rows.offset / self.rows.scale * (self.restrict.apply(ones) - ones)

    def join(self, signal: Array, sigma: Array) -> Vector:
        """The position of a signal and a noise level in standard units."""
        signal = project(self.restrict, signal)
        return signal if self.known_sigma is not None else jnp.append(signal, jnp.log(sigma))

    def split(self, position: Vector) -> tuple[Array, Array]:
        """The signal and the noise level in standard units."""
        sigma = jnp.exp(position[-1]) if self.known_sigma is None else self.known_sigma / self.rows.scale
        return self.restricted(position[: self.length]), sigma

    def signal(self, position: Vector) -> Array:
        """The signal in the caller's units."""
        return project(self.restrict, self.rows.offset + self.rows.scale * position[: self.length])

    def parameters(self, position: Vector) -> Any:
        signal = self.signal(position)
        return signal if self.known_sigma is not None else (signal, position[-1] + jnp.log(self.rows.scale))

    def position(self, parameters: Any) -> Vector:
        signal, log_sigma = parameters if self.known_sigma is None else (parameters, 0.0)
        return self.join(self.rows.convert(signal), jnp.exp(log_sigma) / self.rows.scale)

    def log_likelihood(self, position: Vector, rows: Rows | None = None) -> Array:
        """The log-likelihood in the caller's units, or its estimate from some of the rows."""
        rows = self.rows if rows is None else rows
        value = total_log_likelihood(*self.split(position), rows, self.group) * (self.count / rows.shape[0])
        return value - float(self.count * self.length) * jnp.log(self.rows.scale)

    def extra(self, position: Vector) -> Array:
        """What `value` adds to the log-likelihood: the prior, the pin, and the misfit that rounding stands for.

        Rows without their baselines have noise in L - 1 dimensions, so it also cancels one normalizing factor of σ.
        """
        signal, sigma = position[: self.length], self.split(position)[1]
        outside = (signal - project(self.restrict, signal)) / lax.stop_gradient(sigma)
        squares = matmul(outside, outside)
        if self.known_sigma is None:
            squares += self.length * (self.least_noise() / sigma) ** 2
        if self.baselines is not None:
            squares -= jnp.where(self.baselines.are_removed, 2 * jnp.log(sigma), 0)
        return self.prior(position) - self.count * squares / 2

    def prior(self, position: Vector) -> Array:
        """The log-prior."""
        return jnp.asarray(0 if self.log_prior is None else self.log_prior(self.signal(position)), position.dtype)

    def least_noise(self) -> Array:
        """The noise level, in standard units, that is put down to rounding."""
        origin = abs(self.rows.offset / self.rows.scale) if self.restrict is not None else 0
        return jnp.finfo(self.rows.scale.dtype).eps * (_LEAST_NOISE + jnp.asarray(origin, self.rows.scale.dtype))

    def value(self, position: Vector) -> Array:
        return self.log_likelihood(position) + self.extra(position)

    def minibatch_value(self, position: Vector, key: PRNGKeyArray, size: int) -> Array:
        batch = self.rows.take(jax.random.randint(key, (size,), 0, self.count))
        return self.log_likelihood(position, Rows.of(batch, batch.dtype)) + self.extra(position)

    def information(self, point: Point) -> Matrix:
        signal, sigma = self.split(point.position)
        missing = missing_information(signal, sigma, self.rows, self.group)
        # Once rounding decides between elements, the posterior's spread is no longer a property of the data.
        missing = jnp.where(self.rounding(point).information < 1, missing, 0)
        score = point.gradient - jax.grad(self.extra)(point.position)
        return self._complete(point.position, missing, score) - jax.hessian(self.extra)(point.position)

    def guess_information(self, position: Vector) -> Matrix:
        missing = guess_missing_information(*self.split(position), self.count, self.group)
        without_prior = dataclasses.replace(self, log_prior=None)
        guess = self._complete(position, missing, jnp.zeros_like(position)) - jax.hessian(without_prior.extra)(position)
        if self.log_prior is None:
            return guess
        # Only the prior's diagonal is sure to keep the guess positive definite.
        return guess + jnp.diag(jnp.nan_to_num(abs(jnp.diag(jax.hessian(self.prior)(position))), posinf=0))

    def rounding(self, point: Point) -> Rounding:
        signal, sigma = self.split(point.position)
        epsilon, centred = jnp.finfo(signal.dtype).eps, (signal - signal.mean()) / sigma
        correlations = cross_correlation(centred, centred, self.group)
        energy, exponent = correlations[0], _exponent_error(centred)
        tied = (energy - correlations[1:] < _TIE + _SUM_ERROR * _CORRELATION_ERROR * epsilon * energy).any()
        # Rounded exponents share a row wrongly between images that tie, and each moves its score by about 1.
        ties = jnp.where(tied, jnp.minimum(exponent, 1) * math.sqrt(self.length), 0)
        # At low noise the sum is of residuals, and the signal's size enters only through its own rounding.
        size = jnp.where(cancels(centred), 1, _SUM_ERROR) * jnp.linalg.norm(signal) / sigma
        gradient = epsilon * math.sqrt(self.count) * jnp.hypot(size, _SUM_ERROR) + ties
        cancelled = self.count * (self.length + jnp.minimum(energy, self.length * cancellation_limit(signal.dtype)))
        value = _SUM_ERROR * epsilon * (abs(point.value) + cancelled) + math.sqrt(self.count) * ties + gradient**2
        return Rounding(value, gradient, exponent)

    def _complete(self, position: Vector, missing: Float[Array, "L L"], score: Vector) -> Matrix:
        """Louis's identity: the likelihood's information, from the missing part of the signal's and the score."""
        signal, sigma = self.split(position)
        known = jnp.eye(self.length, dtype=signal.dtype) - missing
        block = self.count / sigma**2 * project(self.restrict, project(self.restrict, known).T)
        if self.known_sigma is not None:
            return block
        centred = (signal - signal.mean()) / sigma
        # At low noise the signal is long and its information nearly complete, so this product is all rounding.
        error = jnp.where(cancels(centred), _CORRELATION_ERROR * jnp.finfo(signal.dtype).eps, _exponent_error(centred))
        resolved = error * matmul(centred, centred) < 0.1
        pull = jnp.where(resolved, self.count * matmul(missing, centred), 0)
        mixed = 2 * (score[:-1] + project(self.restrict, pull) / sigma)
        corner = 2 * (score[-1] + float(self.count * self.length)) - 4 * matmul(centred, pull)
        return jnp.block([[block, mixed[:, None]], [mixed[None], corner[None, None]]])


def _exponent_error(centred: Array) -> Array:
    """The rounding error of a row's log-odds, for a centred signal in units of σ."""
    # They are correlations of the signal with the row, or at low noise with its residual.
    row = jnp.where(cancels(centred), 1, jnp.linalg.norm(centred))
    return _CORRELATION_ERROR * jnp.finfo(centred.dtype).eps * (1 + row * jnp.linalg.norm(centred))
