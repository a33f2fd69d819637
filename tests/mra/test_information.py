import jax
import numpy as np
import pytest

from jaxmoments import mra

KEY = jax.random.key(0)
A, B = np.array([1.5, -0.5, 0.2]), np.array([0.3, 1.0, -0.9])


@pytest.mark.parametrize("group", ["cyclic", "dihedral"])
def test_fisher_information_is_the_curvature_of_the_divergence_by_quadrature(brute, group):
    information = mra.fisher_information(KEY, A, 0.8, draws=400_000, group=group)
    for direction in np.random.default_rng(0).normal(size=(6, 3)):
        curvature = sum(brute.kl(A, A + step * direction, 0.8, group) for step in (1e-3, -1e-3)) / 1e-6
        assert direction @ information @ direction == pytest.approx(curvature, rel=0.02)
    error = mra.asymptotic_error(KEY, A, 0.8, draws=400_000, normalized=True, group=group)
    assert error == pytest.approx(np.sqrt(np.trace(np.linalg.inv(information)) / 3), rel=1e-4)


@pytest.mark.parametrize(("sigma", "support_size"), [(0.3, 40), (4.0, 40), (4.0, 25)])
def test_asymptotic_error_is_unbiased_with_few_draws(brute, sigma, support_size):
    mask = np.arange(40) < support_size
    signal = mask * np.random.default_rng(0).normal(size=40)
    scores = np.concatenate(
        [brute.scores(signal, brute.sample(signal, sigma, 1000, seed=seed), sigma)[0][:, mask] for seed in range(8)]
    )
    expected = np.sqrt(np.trace(np.linalg.inv(scores.T @ scores / len(scores))))
    keys, restriction = jax.random.split(KEY, 40), mra.Support(mask)
    errors = [mra.asymptotic_error(key, signal, sigma, restrict=restriction, draws=80) for key in keys]
    assert np.mean(errors) == pytest.approx(expected, rel=0.05)


def test_the_estimated_divergence_has_the_information_as_its_curvature():
    hessian = jax.hessian(lambda b: mra.kl_divergence(KEY, A, b, 0.8).value)(A)
    np.testing.assert_allclose(hessian, mra.fisher_information(KEY, A, 0.8), atol=0.02)


@pytest.mark.parametrize("sigma", [0.02, 0.7, 8.0])
def test_divergence_and_its_standard_error_match_quadrature(brute, sigma):
    estimates = jax.vmap(lambda key: mra.kl_divergence(key, A, B, sigma, draws=2000))(jax.random.split(KEY, 200))
    assert estimates.value.std() == pytest.approx(float(estimates.standard_error.mean()), rel=0.15)
    assert abs(estimates.value.mean() - brute.kl(A, B, sigma)) < 4 * estimates.value.std() / 200**0.5


def test_lemma_15(brute):
    centred = mra.kl_divergence(KEY, A - A.mean(), B - B.mean(), 0.7)
    expected = brute.kl(A, B, 0.7) - mra.moment_distance(A, B, 1) ** 2 / (2 * 0.7**2)
    assert abs(centred.value - expected) < 4 * centred.standard_error


def test_a_reflection_is_resolved_at_high_noise():
    signal = np.random.default_rng(0).normal(size=21)
    signal /= np.linalg.norm(signal)
    estimate = mra.kl_divergence(KEY, signal, signal[::-1], 16.0, draws=100_000)
    assert estimate.standard_error < 0.02 * estimate.value
    assert estimate.value / mra.kl_leading_term(signal, signal[::-1], 16.0) == pytest.approx(1, rel=0.04)


def test_error_grows_as_sigma_squared_on_a_sparse_support_and_cubed_for_a_dense_signal():
    signals = np.random.default_rng(0).normal(size=(2, 32))
    masks = np.stack([np.isin(np.arange(32), [0, 1, 4, 9, 11]), np.ones(32, bool)])
    signals *= masks / np.linalg.norm(signals * masks, axis=1, keepdims=True)
    sigmas = np.geomspace(4, 64, 5)

    def error(signal, mask, sigma):
        return mra.asymptotic_error(KEY, signal, sigma, restrict=mra.Support(mask), draws=20_000)

    errors = jax.vmap(jax.vmap(error, (0, 0, None)), (None, None, 0))(signals, masks, sigmas)
    np.testing.assert_allclose(np.polyfit(np.log(sigmas), np.log(errors), 1)[0], [2, 3], atol=0.1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_singular_information_gives_an_infinite_error(dtype):
    dense = np.random.default_rng(0).normal(size=12)
    singular = np.zeros(12), np.full(12, 1e6), np.tile(dense[:4], 3), np.cos(np.pi * np.arange(12) / 3 + 0.3)
    for sigma in (0.01, 1.0, 30.0):
        errors = [mra.asymptotic_error(KEY, x.astype(dtype), sigma, draws=5000) for x in (dense, *singular)]
        assert np.isfinite(errors[0])
        assert errors[1:] == [np.inf] * 4


def test_at_low_noise_the_error_is_that_of_known_shifts():
    error = mra.asymptotic_error(KEY, np.random.default_rng(0).normal(size=12), 1e-6, draws=5000)
    assert error / 1e-6 == pytest.approx(12**0.5, rel=0.02)
