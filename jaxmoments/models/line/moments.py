"""The moment estimate on the line: Fan and Li (2023), section 6 and appendix G.1."""

from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float

from ..._core.ascent import matmul
from ..._core.maximize import in_groups
from ..._core.mixture import Mixture
from ..._core.precision import is_direct
from ..._core.status import Status, status_of
from ...recovery.line import recover
from ...recovery.result import Recovery
from ..estimate import Estimate, in_dtype, replaced, unless_invalid
from ..summary import Summary, standard_moments, streamed, without_columns
from ..table import Table
from .likelihood import Spikes, total_log_likelihood
from .lindsay import deconvolution, doubted, lone_share, noise_variance, unless_refuted

if TYPE_CHECKING:
    from ..family import Family

# `recover` takes errors to be uniform within their bounds, and these have the same variance.
_BOUND = 3**0.5
# The share of Lindsay's estimate that may come from spikes of one row.
_LONE_SHARE = 0.5


class Moments(NamedTuple):
    """The moments of (location - centre) / scale, with any estimated noise taken out."""

    values: Float[Array, " order"]
    covariance: Float[Array, "order order"]
    variance: Float[Array, " shared"]  # Of that noise, in the same unit. Empty unless it is estimated.
    centre: Float[Array, ""]
    scale: Float[Array, ""]

    @staticmethod
    def of(products: Array, centre: Array, scale: Array, k: int, estimates_sigma: bool) -> "Moments":
        """From the fields of a summary."""
        order = 2 * k + estimates_sigma
        values, covariance = standard_moments(products[:order, :order, :order])
        if not estimates_sigma:
            return Moments(values, covariance, values[:0], centre, scale)
        variance = noise_variance(values)
        change = deconvolution(2 * k, variance)
        covariance = matmul(matmul(change, covariance), change.T)
        return Moments(matmul(change, values), covariance, variance[None], centre, scale)

    def recover(self, support: tuple[float, float], method: Any, noisy: bool) -> Recovery:
        """Spikes in the same unit, taking the moments as exact or as noisy as they are."""
        order = len(self.values) - len(self.variance)
        noise = _BOUND * jnp.sqrt(jnp.maximum(jnp.diag(lax.stop_gradient(self.covariance)), 0))
        ends = None if support == (-inf, inf) else [(end - self.centre) / self.scale for end in support]
        return recover(self.values[:order], noise=noise[:order] if noisy else None, support=ends, method=method)

    def spikes(self, mixture: Mixture, support: tuple[float, float]) -> Spikes:
        """Recovered spikes in the units of the data."""
        locations = jnp.clip(self.centre + self.scale * mixture.locations, *support)
        sigma = jnp.where(self.variance > 0, jnp.sqrt(jnp.where(self.variance > 0, self.variance, 1)), 0)
        return Spikes(locations, mixture.weights / mixture.weights.sum(), self.scale * sigma)


def from_table(family: "Family", table: Table, k: int, method: str) -> Estimate:
    """The moment estimate, with its likelihood from a second pass."""
    stream = streamed(table)
    stream = replaced(stream, rows=stream.rows.on_device())
    estimate = from_summary(family, Summary.of(family, table, k, stream), k, method, has_rows=True)
    fitted = in_dtype(without_columns(estimate.family, table), table.dtype)
    value, status = total_log_likelihood(fitted, stream, estimate.mixture), estimate.status
    if family.estimates_sigma:
        status = unless_refuted(status, value / table.n, estimate.mixture.weights, getattr(fitted, "sigma"))  # noqa: B009
    return estimate._replace(log_likelihood=value, status=status)


def from_summary(family: "Family", summary: Summary, k: int, method: str, has_rows: bool = False) -> Estimate:
    """The k spikes that have the estimated moments or, if none do, spikes that are near them given their noise.

    A caller that `has_rows` checks an estimated sigma against them. Otherwise the moments must vouch for it.
    """
    arrays, settings = (summary.products, summary.centre, summary.scale), (family.support, method)
    moments, valid, found, is_exact = _exact(*arrays, k, family.estimates_sigma, *settings)
    # Lindsay's moments are those of k spikes by construction.
    if not family.estimates_sigma and not (is_direct() and is_exact):
        found = _unless_exact(moments, found, is_exact, *settings)
    estimate = as_estimate(family, *_report(moments, found, valid, family.support))
    if has_rows or not family.estimates_sigma:
        return estimate
    status = _unless_unfounded(estimate.status, found.mixture, moments.variance[0], summary.n, summary.values[k])
    return estimate._replace(status=status)


def as_estimate(family: "Family", spikes: Spikes, errors: Spikes, value: Array, status: Array, steps: Any) -> Estimate:
    """The estimate with these spikes and standard errors. Their `sigma` is a scalar, or None unless estimated."""
    family_errors = {"sigma": errors.sigma} if family.estimates_sigma else {}
    family = replaced(family, sigma=spikes.sigma) if family.estimates_sigma else family
    return Estimate(Mixture(*spikes[:2]), family, value, status, Mixture(*errors[:2]), family_errors, steps)


def published(valid: Array, *results: Spikes) -> list[Spikes]:
    """Spikes for `as_estimate`, which are NaN for an invalid problem."""
    scalars = [spikes._replace(sigma=spikes.sigma[0] if len(spikes.sigma) else None) for spikes in results]  # pyright: ignore[reportArgumentType]
    return unless_invalid(valid, scalars, jnp.nan)


@eqx.filter_jit
def _exact(
    products: Array, centre: Array, scale: Array, k: int, estimates_sigma: bool, support: Any, method: str
) -> tuple[Moments, Array, Recovery, Array]:
    valid = (products[2 * k - 1, 0, 0] > 0) & jnp.isfinite(products[:, 0, : 2 * k + estimates_sigma]).all()
    moments = Moments.of(*unless_invalid(valid, (products, centre, scale), 1), k, estimates_sigma)
    found = moments.recover(support, method, noisy=False)
    is_exact = found.residual <= jnp.finfo(products.dtype).eps ** 0.5 * abs(moments.values).max()
    return moments, valid, found, is_exact & (found.status == Status.OK)


@eqx.filter_jit
def _unless_exact(moments: Moments, exact: Recovery, is_exact: Array, support: Any, method: str) -> Recovery:
    return optax.tree.where(is_exact, exact, moments.recover(support, method, noisy=True))


@eqx.filter_jit
def _report(moments: Moments, found: Recovery, valid: Array, support: Any) -> tuple[Any, ...]:
    errors = in_groups(_standard_errors, moments.covariance.size, moments, found.mixture)
    # Data need not come from k spikes, so moments that none match are no failure.
    converged = (found.status == Status.OK) | (found.status == Status.INCONSISTENT)
    spikes = published(valid, moments.spikes(found.mixture, support), errors)
    return *spikes, jnp.full_like(moments.scale, jnp.nan), status_of(valid, converged), jnp.int32(0)


@jax.jit
def _unless_unfounded(status: Array, mixture: Mixture, variance: Array, n: Array, extra_value: Array) -> Array:
    """`NOT_CONVERGED` if Lindsay's estimate is zero although the data have a value more than the spikes, or if it
    rests on a spike of one row, which has no spread to measure.
    """
    is_lone = lone_share(mixture.locations, n * mixture.weights) > _LONE_SHARE
    return doubted(status, jnp.where(variance > 0, is_lone, extra_value < inf))


def _standard_errors(moments: Moments, mixture: Mixture) -> Spikes:
    """By the delta method, through the equations that match as many moments as there are parameters in use."""
    k, powers = len(mixture.weights), jnp.arange(len(moments.values), dtype=moments.scale.dtype)
    columns = [
        *jax.jacfwd(lambda *spikes: Mixture(*spikes).moments(len(powers) - 1), (0, 1))(*jax.tree.leaves(mixture))
    ]
    # More noise would have added this much to each moment, for each unit of sigma.
    columns.append((powers * (powers - 1) * jnp.roll(moments.values, 2))[:, None] * jnp.sqrt(moments.variance)[None])
    used = jnp.concatenate([mixture.weights > 0, mixture.weights > 0, moments.variance > 0])
    # Each parameter that is not in use takes one of the spare equations for itself.
    spare = (powers[:, None] == (used.sum() + jnp.cumsum(~used) - 1).astype(powers.dtype)[None]).astype(powers.dtype)
    inverse = jnp.linalg.inv(jnp.where(used[None], jnp.concatenate(columns, 1), spare))
    variances = jnp.nan_to_num((matmul(inverse, moments.covariance) * inverse).sum(1), nan=inf, posinf=inf)
    errors = jnp.where(used, jnp.sqrt(jnp.maximum(variances, 0)), 0)
    locations = jnp.where(used[:k], moments.scale * errors[:k], inf)
    return Spikes(locations, errors[k : 2 * k], moments.scale * errors[2 * k :])
