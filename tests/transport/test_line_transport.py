import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.stats

import jaxmoments as jm
from jaxmoments.transport.repair import nearest_probability
from tests.helpers import area_between, assert_close, central_differences


@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 5), (40, 70)])
def test_against_scipy_with_ties_and_zero_weights(m, n):
    rng = np.random.default_rng(m)
    x, y = rng.normal(size=(20, m)).round(1), rng.normal(size=n).round(1)
    u, v = rng.dirichlet(np.ones(m), 20), rng.multinomial(8, np.ones(n) / n) / 8
    expected = [scipy.stats.wasserstein_distance(row, y, weights, v) for row, weights in zip(x, u, strict=True)]
    assert_close(jm.transport_distance(jm.Mixture(x, u), jm.Mixture(y, v)), expected, 1e-14)


def test_signed_weights():
    assert jm.transport_distance(jm.Mixture([0, 1], [2, -1]), jm.Mixture([3], [1])) == 4


def test_masses_must_agree_within_the_rounding_of_the_weights():
    thirds = jm.Mixture([0, 1, 2], np.full(3, 1 / 3, np.float32))
    assert_close(jm.transport_distance(thirds, jm.Mixture([1.0], [1.0])), 2 / 3, 1e-7)
    assert jm.transport_distance(jm.Mixture([0], [1 + 1e-5]), jm.Mixture([0], [1.0])) == np.inf
    many = jm.Mixture(np.linspace(0, 1, 10**5, dtype=np.float32), np.full(10**5, 1e-5, np.float32))
    distances = jm.transport_distance(many, jm.Mixture(np.float32([[0.5], [0.5]]), np.float32([[1], [0.999]])))
    np.testing.assert_allclose(distances, [0.25, np.inf], rtol=1e-3)


@pytest.mark.parametrize("n", [4, 50])
def test_gradient_and_a_bad_row(n):
    x, y = np.random.default_rng(0).normal(size=(2, n))
    u, v = np.random.default_rng(1).dirichlet(np.ones(n), 2)

    def distance(x):
        return jm.transport_distance(jm.Mixture(x, np.broadcast_to(u, x.shape)), jm.Mixture(y, v))

    rows = np.stack([x, np.r_[np.nan, x[1:]]])
    gradient = jax.grad(lambda rows: distance(rows).sum())(rows)
    assert np.isnan(distance(rows)).tolist() == [False, True]
    assert_close(gradient, [central_differences(distance, x, 1e-7), 0 * x], 1e-6)


def test_bad_arguments():
    one = jm.Mixture(np.ones((2, 1)), np.ones((2, 1)))
    with pytest.raises(ValueError, match="must be a Mixture"):
        jm.transport_distance(one, np.ones(2))
    with pytest.raises(ValueError, match="must broadcast"):
        jm.transport_distance(one, jm.Mixture(np.ones((3, 1)), np.ones((3, 1))))


@pytest.mark.parametrize("k", [2, 3, 7])
def test_repair_solves_its_linear_program(k):
    rng = np.random.default_rng(k)
    locations, signed = np.sort(rng.random((60, k)).round(1)), rng.normal(size=(60, k))
    signed += (1 - signed.sum(1, keepdims=True)) / k
    signed[0] = 1 / k
    with jax.numpy_rank_promotion("allow"):
        repaired = np.asarray(jax.jit(nearest_probability)(locations.T, signed.T)).T
    assert (repaired >= 0).all()
    assert_close(repaired.sum(1), 1, 1e-14)
    assert_close(repaired[0], signed[0], 1e-14)
    # The unknowns are the weights, then the gaps between the two distribution functions.
    sums, slack = np.tri(k - 1, k), -np.eye(k - 1)
    for x, w, found in zip(locations, signed, repaired, strict=True):
        bounds = np.block([[sums, slack], [-sums, slack]]), np.r_[sums @ w, -sums @ w]
        best = scipy.optimize.linprog(np.r_[np.zeros(k), np.diff(x)], *bounds, [np.arange(2 * k - 1) < k], [1])
        assert area_between(x, w, x, found) == pytest.approx(best.fun, abs=1e-9)
