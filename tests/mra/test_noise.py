"""The noise level of rows that were centered, or have baselines of their own."""

import jax
import numpy as np
import pytest
from scipy.optimize import minimize

from jaxmoments import Status, mra

LENGTH, ROW_COUNT = 12, 20_000
SIGNAL = np.random.default_rng(3).normal(size=LENGTH)
SIGNAL -= SIGNAL.mean()
PREPROCESSORS = {
    "centered": lambda rows: rows - rows.mean(1, keepdims=True),
    "median removed": lambda rows: rows - np.median(rows, 1, keepdims=True),
    "small baseline": lambda rows: rows + rows.std() / 4 * np.sin(np.arange(len(rows)))[:, None],
    "large baseline": lambda rows: rows + 1e4 * np.sin(np.arange(len(rows)))[:, None],
}


@pytest.mark.parametrize("name", PREPROCESSORS)
@pytest.mark.parametrize("sigma", [1e-7, 0.3, 1.5])
def test_invariants_ignore_row_baselines(brute, name, sigma):
    rows = PREPROCESSORS[name](brute.sample(SIGNAL, sigma, ROW_COUNT))
    summary = mra.summarize(rows[:10_000]) + mra.summarize(rows[10_000:])
    assert summary.noise_variance() == pytest.approx(sigma**2, rel=0.05, abs=0)
    expected = abs(np.fft.fft(SIGNAL)[1:]) ** 2
    np.testing.assert_allclose(summary.invariants().power_spectrum[1:], expected, atol=0.15 * expected.mean())


@pytest.mark.parametrize("distribution", ["normal", "laplace", "uniform", "exponential"])
@pytest.mark.parametrize(("sigma", "amplitude_deviation"), [(0.1, 0.2), (1.0, 0.0), (8.0, 0.0)])
def test_white_noise_of_any_distribution_is_estimated_from_row_means(brute, distribution, sigma, amplitude_deviation):
    rng = np.random.default_rng(1)
    amplitudes = 1 + amplitude_deviation * rng.normal(size=(10_000, 1))
    rows = amplitudes * brute.sample(SIGNAL, 0, 10_000) + sigma * getattr(rng, distribution)(size=(10_000, LENGTH))
    assert mra.summarize(rows).noise_variance() == pytest.approx(LENGTH * rows.mean(1).var(ddof=1))


def test_merged_power_covariance_matches_numpy(brute):
    rows = np.concatenate([brute.sample(SIGNAL, sigma, 10_000) for sigma in (0.5, 2.0)])
    summary = mra.summarize(rows[:10_000]) + mra.summarize(rows[10_000:])
    expected = np.cov(abs(np.fft.rfft(rows)[:, 1:].T) ** 2, bias=True)
    np.testing.assert_allclose(summary.power_covariance[1:, 1:] * summary.power.max(), expected, rtol=1e-9)


@pytest.mark.parametrize("name", ["centered", "small baseline", "large baseline"])
def test_fit_maximizes_likelihood_without_row_means(brute, name):
    rows = PREPROCESSORS[name](brute.sample(SIGNAL, 1.0, 600))
    centered = rows - rows.mean(1, keepdims=True)

    def compute_loss(point):
        return -(brute.log_densities(point[:-1], centered, np.exp(point[-1])) + point[-1]).sum()

    expected, result = minimize(compute_loss, np.append(SIGNAL, 0), tol=1e-3).x, mra.fit(rows)
    assert result.status == Status.OK
    assert mra.distance(result.signal, expected[:-1] + rows.mean()) < 1e-3
    assert result.sigma == pytest.approx(np.exp(expected[-1]), rel=1e-4)
    assert result.log_likelihood == pytest.approx(brute.log_densities(result.signal, rows, result.sigma).sum())
    mean_variance = max(rows.mean(1).var(), float(result.sigma) ** 2 / LENGTH) / len(rows)
    assert result.covariance.mean() == pytest.approx(mean_variance, rel=1e-3)


def test_traced_fit_removes_baselines_only_where_present(brute):
    rows = brute.sample(SIGNAL, 1.0, 600)
    batch = np.stack([rows, PREPROCESSORS["large baseline"](rows)])
    direction = np.random.default_rng(0).normal(size=rows.shape)

    def differentiate(rows):
        return jax.jvp(lambda rows: mra.fit(rows).sigma, (rows,), (direction,))

    for member, sigma, derivative in zip(batch, *jax.jit(jax.vmap(differentiate))(batch), strict=True):
        lower, upper = (float(mra.fit(member + step * direction, tolerance=0).sigma) for step in (-1e-3, 1e-3))
        assert sigma == pytest.approx((lower + upper) / 2, rel=1e-5)
        assert derivative == pytest.approx((upper - lower) / 2e-3, abs=1e-5)
