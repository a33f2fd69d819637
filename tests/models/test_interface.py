"""Bad input, transforms, sampling, and a family from outside the package."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jaxmoments as jm
from tests.helpers import assert_close
from tests.models.references import best_of_em

KEY = jax.random.key(0)


class Exponential(jm.Family):
    support = (0, math.inf)

    def features(self, x, order):
        return [x**t / math.factorial(t) for t in range(order + 1)]

    def log_density(self, x, mean):
        return -x / mean - jnp.log(mean)

    def sample(self, key, means):
        return means * jax.random.exponential(key, means.shape)


def test_a_new_family_gets_sample_summarize_and_fit():
    truth = jm.Mixture([1e-6, 2e-5], [0.6, 0.4])
    data = np.asarray(jm.sample(KEY, truth, Exponential(), 500))
    summary = jm.summarize(data, Exponential(), 2)
    assert (abs(summary.moments - truth.moments(3))[1:] < 4 * summary.standard_errors[1:]).all()
    best = best_of_em(data, 2, lambda x, mean, _: -x / mean - np.log(mean), starts=5)
    assert jm.fit(data, Exponential(), 2).log_likelihood == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize(
    ("family", "law"),
    [
        (jm.Binomial(10), lambda p: scipy.stats.binom(10, p)),
        (jm.Binomial(10**13), lambda p: scipy.stats.norm(1e13 * p, np.sqrt(1e13 * p * (1 - p)))),
        (jm.Poisson(), scipy.stats.poisson),
        (jm.Poisson(), lambda p: scipy.stats.norm(1e12 * p, np.sqrt(1e12 * p))),
        (jm.Gaussian(0.1), lambda mean: scipy.stats.norm(mean, 0.1)),
    ],
)
def test_samples_follow_the_mixture(family, law):
    laws, weights = [law(0.2), law(0.7)], np.array([0.3, 0.7])
    locations = [0.2, 0.7] if isinstance(family, jm.Binomial) else [each.mean() for each in laws]
    data = np.asarray(jm.sample(KEY, jm.Mixture(locations, weights), family, 20_000))
    for point in np.quantile(data, np.linspace(0.05, 0.95, 10), method="lower"):
        assert (data <= point).mean() == pytest.approx(weights @ [each.cdf(point) for each in laws], abs=0.012)


def test_samples_in_space_have_the_covariance():
    covariance = np.array([[2.0, -1.0], [-1.0, 1.0]])
    data = jm.sample(KEY, jm.Mixture([[1.0, 2.0]], [1.0]), jm.Gaussian(covariance=covariance), 20_000)
    assert_close(np.cov(data.T), covariance, 0.03)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jm.fit([1, 2, 13], jm.Binomial(12), 2), "Row 2 .* more successes than `trials`"),
        (lambda: jm.fit([1, 3], jm.Binomial([5, 2]), 2), "Row 1 .* more successes"),
        (lambda: jm.fit([1, 2], jm.Binomial([2, 2]), 2), "3 trials"),
        (lambda: jm.fit([1, 2], jm.Binomial([2, 9]), 2, counts=[1, 0]), "3 trials"),
        (lambda: jax.jit(lambda x: jm.fit(x, jm.Binomial(2), 2))(jnp.ones(3)), "3 trials"),
        (lambda: jm.fit([1, 2], jm.Binomial([3, 3, 3]), 1), "3 entries"),
        (lambda: jm.Binomial(2.5), "whole number"),
        (lambda: jm.Binomial([3, -1]), "Row 1 of `trials` is negative"),
        (lambda: jm.fit([1, -1, np.nan], jm.Poisson(), 1), "Row 1 of `data` is negative"),
        (lambda: jm.fit([1, 1.5], jm.Poisson(), 1), "Row 1 of `data` is fractional"),
        (lambda: jm.fit([1, 2], jm.Poisson(), 1, counts=[1, -1]), "Row 1 of `counts` is negative"),
        (lambda: jm.fit([1, 2], jm.Poisson(), 1, counts=[0.5, 1]), "Row 0 of `counts` is fractional"),
        (lambda: jm.fit([1, 2], jm.Poisson(), 1, counts=[0, 0]), "no data"),
        (lambda: jm.fit([1, 2], jm.Poisson(), 1, counts=[1]), "each of the 2 rows"),
        (lambda: jm.fit([], jm.Gaussian(), 1), "no data"),
        (lambda: jm.fit([0, np.inf], jm.Gaussian(), 1), "Row 1 .* NaN or infinite"),
        (lambda: jm.fit([[0, 1], [2, np.nan]], jm.Gaussian(), 1), "Row 1 .* NaN or infinite"),
        (lambda: jm.fit(np.eye(3), jm.Gaussian(covariance=np.eye(2)), 1), r"shape \(3, 3\)"),
        (lambda: jm.Gaussian(covariance=[[1, 2], [2, 1]]), "not positive definite"),
        (lambda: jm.Gaussian(covariance=[[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: jm.fit(np.ones((2, 2049)), jm.Gaussian(), 1), "at most 2048 columns"),
        (lambda: jm.fit(np.ones((20, 20)), jm.Gaussian(), 13, refine=False), "at most 12"),
        (lambda: jm.fit(np.ones((20, 20)), jm.Gaussian(), 13, method="prony"), "at most 12"),
        (lambda: jm.fit(np.ones((1, 9)), jm.Gaussian(), "auto"), r"shape \(1, 9\).* transpose"),
        (lambda: jm.fit(np.ones((2, 9)), jm.Gaussian(), 3, refine=False), "needs n >= 3"),
        (lambda: jm.fit(np.ones((3, 9)), jm.Gaussian(1.0), 2, counts=[0, 1, 0]), "n=1 observations of 9 values"),
        (lambda: jax.jit(lambda x: jm.fit(x, jm.Gaussian(1.0), 3))(jnp.ones((2, 9))), "needs n >= 3"),
        (lambda: jm.fit([1], jm.Poisson(), 33), "at most 32"),
        (lambda: jm.fit([1], jm.Poisson(), "auto", max_k=33), "at most 32"),
        (lambda: jm.summarize([1], jm.Poisson(), 33), "at most 32"),
        (lambda: jm.heat_sources(np.ones(99), np.arange(99), 1, 33), "at most 32"),
        (lambda: jm.Gaussian(0.0), "positive"),
        (lambda: jm.Gaussian(1.0, np.eye(2)), "not both"),
        (lambda: jm.fit([1], jm.Poisson, 1), "instance of a family"),
        (lambda: jm.fit([1], jm.Poisson(), 0), "at least 1"),
        (lambda: jm.fit([1], jm.Poisson(), 1, init=jm.Mixture([-1.0], [1.0])), "between 0"),
        (lambda: jax.jit(lambda x: jm.fit(x, jm.Poisson(), "auto"))(jnp.ones(3)), "on the host"),
        (lambda: jm.sample(KEY, jm.Mixture([0.0], [1.0]), jm.Gaussian(), 3), "known `sigma`"),
        (lambda: jm.sample(KEY, jm.Mixture([1.5], [1.0]), jm.Binomial(3), 3), "between 0 and 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("shape", [(40,), (40, 2)])
def test_rows_on_a_mesh_with_explicit_axes_are_gathered(shape):
    mesh = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Explicit,))
    data = jax.device_put(np.ones(shape), jax.NamedSharding(mesh, jax.P("rows")))
    locations = jax.jit(lambda data: jm.fit(data, jm.Gaussian(), 2).mixture.locations).eval_shape(data)
    assert locations.shape == (2, *shape[1:])
    assert not any(locations.sharding.spec)


def test_with_64_bit_mode_off():
    rng = np.random.default_rng(0)
    data = rng.poisson(rng.choice([1e5, 1.02e5], 30))
    with jax.enable_x64(False):
        direct = jm.fit(data, jm.Poisson(), 2)
        traced = jax.jit(lambda data: jm.fit(data, jm.Poisson(), 2))(data)
    assert isinstance(direct.mixture.locations, np.ndarray)
    assert (direct.mixture.locations.dtype, traced.mixture.locations.dtype) == (np.float64, np.float32)
    assert traced.status == jm.Status.OK
    assert_close(traced.mixture.locations, direct.mixture.locations, 1e-5)
