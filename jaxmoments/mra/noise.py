"""The noise level, from two statistics that no group element changes.

Let s = L σ² be the power that noise adds at each frequency. The variance of the rows' sums is s for white noise of any
distribution, unless the rows were centered or have baselines of their own. The other frequencies show whether they do.
Where the signal has power P, a row's power has mean m = P + s and variance v = 2 P s + s², so v - 2 m s + s² = 0. That
is the M2M4 estimator (Pauluzzi and Beaulieu, 2000), which is pooled here over the frequencies.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from .._core.unrolled import nonzero
from .fourier import matmul

# Standard errors beyond which the spectra contradict the sums. Fewer would discard valid sums more often, and more
# would let a small baseline through.
_MAX_DEVIATION = 4.0
# Noise that varies between rows leaves as much in v as `common_variance` removes. This multiple of it is tolerated.
_COMMON_VARIANCE_TOLERANCE = 2.0
# An estimate from the sums that is this many times too low is rejected despite that tolerance.
_MAX_RATIO = 16.0
# The relative variance of an estimate from the sums, times the number of rows.
_SUMS_VARIANCE = 2.0


class NoiseEstimate(NamedTuple):
    """An estimate of σ², and whether the rows' means were left out of it because they do not vary as noise does."""

    variance: Float[Array, ""]
    has_baselines: Bool[Array, ""]


class _PowerMoments(NamedTuple):
    """Moments over the rows of their power at frequencies 1 to L // 2, in units of the largest mean."""

    mean: Float[Array, " frequencies"]
    covariance: Float[Array, "frequencies frequencies"]
    multiplicity: Float[Array, " frequencies"]  # 1, or 1/2 for the real coefficient at L / 2, whose v is doubled.
    row_count: Float[Array, ""]


def estimate_noise(
    sum_variance: Float[Array, ""], power: Float[Array, " L"], covariance: Float[Array, "half half"], count: Array
) -> NoiseEstimate:
    """Return the estimate from the rows' sums, or the one from their spectra if that contradicts it.

    Args:
        sum_variance: the sample variance of the rows' sums.
        power: the mean of the rows' power spectra, with 0 at frequency 0.
        covariance: that of the spectra at frequencies 0 to L // 2, divided by the largest entry of `power`.
        count: the number of rows.
    """
    length, epsilon = len(power), jnp.finfo(power.dtype).eps
    if length == 1:
        return NoiseEstimate(sum_variance, jnp.array(False))
    scale = nonzero(power.max())
    mean = jnp.maximum(power[1 : length // 2 + 1] / scale, epsilon**2)
    multiplicity = jnp.where(2 * jnp.arange(1, length // 2 + 1) == length, 0.5, 1).astype(power.dtype)
    moments = _PowerMoments(mean, covariance[1:, 1:] / scale * count / jnp.maximum(count - 1, 1), multiplicity, count)

    # The best weight of an equation is its derivative in s over its variance. That takes the signal-to-noise ratio,
    # which is kept above its own standard error.
    pilot = _solve_pooled_equation(moments, multiplicity / mean, 0)
    ratio = jnp.maximum(mean / jnp.maximum(pilot, epsilon**2) - 1, lax.rsqrt(count))
    weights = multiplicity / (1 / ratio + 4 + 2 * ratio)
    information, weights = matmul(weights, ratio), weights / weights.sum()
    common_variance = _estimate_common_variance(moments, weights)
    from_spectra, from_sums = _solve_pooled_equation(moments, weights, common_variance), sum_variance / scale

    is_rejected = _contradicts_spectra(from_sums, from_spectra, moments, weights, common_variance)
    is_rejected |= _MAX_RATIO * from_sums < from_spectra
    # With few rows, only the exact likelihood ratio of a sample variance tells a baseline from sampling error.
    quotient = from_sums / jnp.maximum(from_spectra, epsilon**2)
    is_rejected &= (count - 1) * (quotient - 1 - jnp.log(quotient)) > _MAX_DEVIATION**2
    constrained = _constrain_signal_power(from_spectra, information, moments)
    return NoiseEstimate(jnp.where(is_rejected, scale * constrained, sum_variance) / length, is_rejected)


def _constrain_signal_power(s: Array, information: Array, moments: _PowerMoments) -> Float[Array, ""]:
    """Return the weighted least-squares estimate under P >= 0, for an `s` with this `information` about log s per row.

    A frequency whose mean power is below the result has P = 0, so that mean is one more measurement of s.
    """
    precisions = moments.multiplicity * (s / moments.mean) ** 2
    subsets = jnp.where(moments.mean[None] <= moments.mean[:, None], precisions[None], 0)
    averages = (information * s + matmul(subsets, moments.mean)) / (information + subsets.sum(1))
    return jnp.minimum(s, averages.min())


def _estimate_common_variance(moments: _PowerMoments, weights: Array) -> Float[Array, " frequencies"]:
    """Return the part of each v that is shared with other frequencies, which is 0 for Gaussian noise.

    The noise's kurtosis adds one constant to every covariance. An amplitude that varies between rows adds a term that
    regression on the other frequencies' weighted power explains.
    """
    variances = jnp.diag(moments.covariance)
    others = weights[None] * (1 - jnp.eye(len(weights), dtype=weights.dtype))
    with_others = (moments.covariance * others).sum(1)
    constant = matmul(weights, with_others) / nonzero(matmul(weights, others.sum(1)))
    own = weights * (2 * with_others + weights * variances)
    of_others = matmul(weights, with_others + weights * variances) - own
    explained = jnp.minimum(with_others * (with_others / jnp.where(of_others > 0, of_others, jnp.inf)), variances)
    # A regression explains one degree of freedom by chance.
    degrees = moments.row_count - 2
    explained = jnp.where(degrees > 0, explained - (variances - explained) / jnp.maximum(degrees, 1), 0)
    return jnp.minimum(constant + jnp.maximum(explained - abs(constant), 0), variances)


def _solve_pooled_equation(moments: _PowerMoments, weights: Array, common_variance: Array | float) -> Float[Array, ""]:
    """Return the smaller root s of the weighted sum of v - 2 m s + s², or its vertex if it has no root."""
    variances = moments.multiplicity * (jnp.diag(moments.covariance) - common_variance)
    mean, variance = (matmul(weights, moment) / weights.sum() for moment in (moments.mean, variances))
    relative_variance = jnp.clip(variance / mean / mean, 0, 1 - jnp.finfo(mean.dtype).eps)
    root = mean * relative_variance / (1 + jnp.sqrt(1 - relative_variance))
    return jnp.minimum(root, _compute_upper_bound(moments, 0))


def _compute_upper_bound(moments: _PowerMoments, relative_variance: float) -> Float[Array, ""]:
    """Return the most that the weakest frequency allows an estimate of s that has this relative variance per row."""
    relative_error = jnp.sqrt((1 / moments.multiplicity + relative_variance) / moments.row_count)
    return (moments.mean * jnp.exp(_MAX_DEVIATION * relative_error)).min()


def _contradicts_spectra(
    from_sums: Array, from_spectra: Array, moments: _PowerMoments, weights: Array, common_variance: Array
) -> Bool[Array, ""]:
    """Return whether the estimate `from_sums` misses the pooled equation by more than sampling error."""
    variances = moments.multiplicity * (jnp.diag(moments.covariance) - common_variance)
    residual = matmul(weights, variances - 2 * moments.mean * from_sums + from_sums**2)
    # The error is evaluated between the estimates, so that a large baseline does not widen its own tolerance as much.
    s = jnp.minimum(from_sums, jnp.sqrt(from_sums * from_spectra))
    signal = jnp.maximum(moments.mean - s, 0)
    # The residual's variance from each source, per row and in units of (2 s)².
    spectra_variance = matmul(weights**2 / moments.multiplicity, s**2 + 4 * signal * s + 2 * signal**2)
    sums_variance = _SUMS_VARIANCE * matmul(weights, signal) ** 2
    tolerance = _MAX_DEVIATION * 2 * s * jnp.sqrt((spectra_variance + sums_variance) / moments.row_count)
    tolerance += _COMMON_VARIANCE_TOLERANCE * matmul(weights, abs(common_variance))
    # The bound excludes the larger root.
    return (abs(residual) > tolerance) | (from_sums > _compute_upper_bound(moments, _SUMS_VARIANCE))
