"""What no group element changes: the mean, the power spectrum and the bispectrum, of a signal or of noisy data."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from .._core.display import Readable
from .._core.groups import Group, check_group
from .._core.precision import public, working_dtype
from .._core.rows import Rows, chunk_rows, sum_rows
from .._core.unrolled import nonzero
from .arguments import as_rows, as_sigma, as_signals, check_length
from .fourier import PAIRWISE_ROWS, matmul, spectra, triple_sums, unpack_triples
from .noise import NoiseEstimate, estimate_noise

# Rows that are read to choose the origin and the scale of the sums.
_PILOT_ROWS = 8


class Invariants(Readable):
    """The invariants of a signal x of length L, whose unnormalised Fourier transform is X.

    Attributes:
        mean: the mean of x.
        power_spectrum: |X[k]|².
        autocorrelation: the sum over k of x[k] x[k + lag].
        bispectrum: X[k] X[l] conj(X[k + l]). Reflection conjugates it, so the dihedral group keeps only its real part.
    """

    mean: Float[Array, ""]
    power_spectrum: Float[Array, " L"]
    autocorrelation: Float[Array, " L"]
    bispectrum: Complex[Array, "L L"]


class Summary(Readable):
    """One pass over observations. `a + b` is the summary of both parts, and `invariants` removes the noise's bias.

    Attributes:
        count: the number of rows.
        mean: the mean of all entries.
        spread: the sum of squared deviations of the rows' own means.
        power: the mean of the rows' power spectra, with 0 at frequency 0.
        power_covariance: that of the rows' power at frequencies 0 to L // 2, over the largest entry of `power`.
        triples: the mean of the rows' bispectra, with 0 wherever a frequency is 0.
        group: the group under which it was taken.
    """

    count: Float[Array, ""]
    mean: Float[Array, ""]
    spread: Float[Array, ""]
    power: Float[Array, " L"]
    power_covariance: Float[Array, "half half"]
    triples: Complex[Array, "L L"]
    group: Group = eqx.field(static=True)

    @public
    def __add__(self, other: "Summary") -> "Summary":
        if not isinstance(other, Summary):
            return NotImplemented
        if self.power.shape != other.power.shape:
            raise ValueError(f"Summaries of lengths {len(self.power)} and {len(other.power)} cannot be merged.")
        if self.group != other.group:
            raise ValueError("Summaries under the cyclic and the dihedral group cannot be merged. Use one `group`.")
        return _merge(self, other)

    @public
    def invariants(self, sigma: Any = None) -> Invariants:
        """Unbiased estimates of the signal's invariants. Without `sigma`, `noise_variance` estimates it."""
        dtype = working_dtype(self.power)
        return _debias(self, None if sigma is None else as_sigma(sigma, dtype, allow_zero=True))

    @public
    def noise_variance(self) -> Float[Array, ""]:
        """An estimate of σ², from the variance of the rows' means.

        If the rows were centered or have baselines of their own, it comes from the variance of their power spectra.
        """
        return estimate_summary_noise(self).variance


@public
def invariants(signal: Any, *, group: Group = "cyclic") -> Invariants:
    """The invariants of a signal.

    >>> invariants([2.0, 1.0, 0.0, 0.0]).autocorrelation.round(9).tolist()
    [5.0, 2.0, 0.0, 2.0]
    """
    check_group(group)
    check_length(signal, "signal", axis=0)
    (signal,) = as_signals(signal=signal)
    return _of_signal(signal, group)


@public
def summarize(observations: Any, *, group: Group = "cyclic") -> Summary:
    """The sums from which the invariants are estimated, in one pass. A NumPy memmap is read in blocks.

    >>> parts = summarize([[2.0, 1.0, 0.0, 0.0]]) + summarize([[0.0, 0.0, 2.0, 1.0]])
    >>> parts.invariants(sigma=0.0).power_spectrum.round(9).tolist()
    [9.0, 5.0, 1.0, 5.0]
    """
    check_group(group)
    check_length(observations, "observations", axis=1)
    rows, _ = as_rows(observations)
    return summarize_rows(rows, group)


@public
def estimate_invariants(observations: Any, sigma: Any = None, *, group: Group = "cyclic") -> Invariants:
    """Unbiased estimates of the invariants of the signal behind `observations`: `summarize`, then `invariants`.

    Without `sigma`, the noise level is `Summary.noise_variance`. The rows may be centered, or have their own baselines.

    >>> float(estimate_invariants([[1.0, -1.0], [-3.0, 3.0]], sigma=1.0).power_spectrum[1])
    18.0
    """
    return summarize(observations, group=group).invariants(sigma)


@jax.jit(static_argnums=(1, 2))
def summarize_rows(rows: Rows, group: Group, rough: bool = False) -> Summary:
    """`summarize` of checked arguments. A `rough` bispectrum is summed in float32, which is enough for a start."""
    count, length = rows.shape
    pilot = jax.lax.stop_gradient(rows.spaced(_PILOT_ROWS))
    offset = pilot.mean()
    # Deviations from a typical power do not cancel at low noise, and on this scale their squares stay in range.
    typical_power = (abs(jnp.fft.rfft(pilot - offset)) ** 2).mean(0).at[0].set(0)
    scale = nonzero(typical_power.max())
    size = max(PAIRWISE_ROWS, chunk_rows(length))
    # A second lane is not worth compiling for a few chunks.
    lanes = 2 if count > 4 * size else 1
    summand = functools.partial(_sums, rough)
    sums = sum_rows(summand, (typical_power, scale), rows.standardized(offset), size, lanes)
    total, squares, power, power_products, packed = sums
    power = power / count
    shift = (power - typical_power) / scale
    covariance = (power_products / count - jnp.outer(shift, shift)) * scale * (scale / nonzero(power.max()))
    frequency = jnp.minimum(jnp.arange(length), length - jnp.arange(length))
    triples = unpack_triples(packed / count, length)
    return Summary(
        jnp.asarray(count, offset.dtype),
        offset + total / count,
        squares - total**2 / count,
        power[frequency],
        covariance,
        _seen_by(group, triples),
        group,
    )


def bispectrum_of(spectrum: Complex[Array, " L"]) -> Complex[Array, "L L"]:
    """X[k] X[l] conj(X[k + l])."""
    return spectrum[:, None] * spectrum[None] * hankel(spectrum).conj()


def hankel(spectrum: Array) -> Array:
    """The matrix X[k + l mod L]."""
    doubled = jnp.tile(spectrum, 2)
    return jax.vmap(lambda k: jax.lax.dynamic_slice_in_dim(doubled, k, len(spectrum)))(jnp.arange(len(spectrum)))


def _sums(rough: bool, pilot: tuple[Array, Array], chunk: Array, weights: Array) -> tuple[Array, ...]:
    length, (typical_power, scale) = chunk.shape[1], pilot
    real, imaginary = spectra(chunk.T)
    means = real[0] / length * weights
    keep = (jnp.arange(len(real)) > 0)[:, None] * weights[None]
    real, imaginary = real * keep, imaginary * keep
    powers = real**2 + imaginary**2
    deviations = (powers - typical_power[:, None]) * (keep / scale)
    if rough:
        real, imaginary = real.astype(jnp.float32), imaginary.astype(jnp.float32)
    packed = triple_sums((real, imaginary), (real[None], -imaginary[None]), length)[:, 0]
    packed = packed.astype(jnp.result_type(chunk.dtype, jnp.complex64))
    return means.sum(), (means**2).sum(), powers.sum(1), matmul(deviations, deviations.T), packed


def _seen_by(group: Group, bispectrum: Array) -> Array:
    return bispectrum if group == "cyclic" else bispectrum.real.astype(bispectrum.dtype)


@jax.jit(static_argnums=1)
def _of_signal(signal: Array, group: Group) -> Invariants:
    mean = signal.mean()
    spectrum = jnp.fft.fft(signal - mean).at[0].set(len(signal) * mean)
    return _assemble(mean, spectrum.real**2 + spectrum.imag**2, _seen_by(group, bispectrum_of(spectrum)))


@jax.jit
def _merge(a: Summary, b: Summary) -> Summary:
    count = a.count + b.count
    share = b.count / count
    mean, power, triples = (
        x + share * (y - x) for x, y in zip(*((s.mean, s.power, s.triples) for s in (a, b)), strict=True)
    )
    spread = a.spread + b.spread + a.count * share * (b.mean - a.mean) ** 2
    scale, change = nonzero(power.max()), (b.power - a.power)[: len(a.power_covariance)]
    within = sum(part.count / count * (part.power.max() / scale) * part.power_covariance for part in (a, b))
    covariance = within + share * (1 - share) * jnp.outer(change, change / scale)
    return Summary(count, mean, spread, power, covariance, triples, a.group)


def _compute_sum_variance(summary: Summary) -> Float[Array, ""]:
    """Return the sample variance of the rows' sums."""
    return len(summary.power) ** 2 * jnp.maximum(summary.spread, 0) / jnp.maximum(summary.count - 1, 1)


@jax.jit
def estimate_summary_noise(summary: Summary) -> NoiseEstimate:
    """Return `estimate_noise` for the rows of `summary`."""
    return estimate_noise(_compute_sum_variance(summary), summary.power, summary.power_covariance, summary.count)


@jax.jit
def _debias(summary: Summary, sigma: Array | None) -> Invariants:
    """Noise is independent across frequencies, so it biases only the products that hold one frequency twice."""
    length = len(summary.power)
    noise = length * (estimate_summary_noise(summary).variance if sigma is None else sigma**2)
    total, error = length * summary.mean, (_compute_sum_variance(summary) if sigma is None else noise) / summary.count
    power = (summary.power - noise).at[0].set(total**2 - error)
    edge, k = (total * power).at[0].set(total**3 - 3 * total * error), jnp.arange(length)
    return _assemble(summary.mean, power, summary.triples.at[0].set(edge).at[:, 0].set(edge).at[k, -k].set(edge))


def _assemble(mean: Array, power: Array, bispectrum: Array) -> Invariants:
    return Invariants(mean, power, jnp.fft.ifft(power).real, bispectrum)
