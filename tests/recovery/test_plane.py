from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmoments as jm
from benchmarks import space_baselines
from tests.helpers import assert_close, assert_same, central_differences, plane_moments_of, spike_error

pytestmark = pytest.mark.filterwarnings("ignore::jaxmoments.StatusWarning")
METHODS = ["auto", "prony"]
# Most tests share this batch size, k = 3 and the simplex, and so their compilations.
SIZE = 200
SPECIAL = {
    "collinear": [[0.1, 0.1], [0.2, 0.3], [0.3, 0.5]],
    "sharing x": [[0.2, 0.1], [0.2, 0.4], [0.2, 0.7]],
    "on the x axis": [[0.1, 0.0], [0.5, 0.0], [0.9, 0.0]],
    "a right angle": [[0.1, 0.1], [0.1, 0.6], [0.6, 0.1]],
    "vertices": [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]],
    "two coincide": [[1.0, 0.0], [0.0, 1.0], [0.0, 1.0]],
    "all coincide": [[0.3, 0.4]] * 3,
    "at the origin": [[0.0, 0.0]] * 3,
}


def problems(noise=0.0, k=3):
    rng = np.random.default_rng(k)
    locations, weights = rng.dirichlet(np.ones(3), (SIZE, k))[..., :2], rng.dirichlet(np.full(k, 3), SIZE)
    errors = noise * rng.uniform(-1, 1, (SIZE, 2 * k, 2 * k))
    errors[:, 0, 0] = 0
    return locations, weights, plane_moments_of(locations, weights, 2 * k) + errors


def solve(moments, **options):
    """Solves up to SIZE problems in a batch of SIZE."""
    result = jm.recover_plane(np.resize(moments, (SIZE, 6, 6)), 3, domain=jm.Simplex(), **options)
    return jax.tree.map(lambda leaf: np.asarray(leaf)[: len(moments)], result)


def assert_in_triangle(mixture):
    assert (mixture.locations >= 0).all()
    assert (mixture.locations.sum(-1) <= 1 + 1e-15).all()
    assert (mixture.weights >= 0).all()
    np.testing.assert_allclose(mixture.weights.sum(-1), 1, rtol=1e-14)


@pytest.mark.parametrize("method", METHODS)
def test_exact_moments_give_the_spikes(method):
    locations, weights, moments = problems()
    result = solve(moments, method=method)
    assert (result.status == jm.Status.OK).all()
    assert (result.rank == 3).all()
    assert (np.diff(result.mixture.locations[..., 0]) >= 0).all()
    assert spike_error(result.mixture, locations, weights).max() < (1e-9 if method == "auto" else 1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_special_positions(method):
    locations = np.array(list(SPECIAL.values()))
    weights = np.tile([0.2, 0.3, 0.5], (len(locations), 1))
    result = solve(plane_moments_of(locations, weights, 6), method=method)
    assert (result.status == jm.Status.OK).all()
    assert result.rank.tolist() == (result.mixture.weights > 0).sum(-1).tolist() == [3, 3, 3, 3, 3, 2, 1, 1]
    assert spike_error(result.mixture, locations, weights).max() < 1e-10
    assert_in_triangle(result.mixture)


@pytest.mark.parametrize("noise", [1e-3, 1e-5, 1e-10])
def test_noise_beside_algorithm_2_in_numpy(noise):
    locations, weights, moments = problems(noise)
    truth, reference = jm.Mixture(locations, weights), jm.Mixture(*space_baselines.plane(moments, 3, noise))
    auto, prony = (solve(moments, noise=noise, method=method) for method in METHODS)
    error = np.median(jm.transport_distance(reference, truth))
    assert np.median(jm.transport_distance(prony.mixture, reference)) < 0.02 * error
    assert np.median(jm.transport_distance(auto.mixture, truth)) < (0.7 if noise > 1e-4 else 0.2) * error
    for result in auto, prony:
        assert (result.status == jm.Status.OK).all()
        assert_in_triangle(result.mixture)
        misfits = abs(plane_moments_of(result.mixture.locations, result.mixture.weights, 6) - moments)
        np.testing.assert_allclose(result.residual, misfits[:, np.indices((6, 6)).sum(0) < 6].max(1), atol=1e-15)


@pytest.mark.parametrize("method", METHODS)
def test_spikes_on_an_axis_are_consistent(method):
    """They leave no monomial over, so that one already in the basis must not pass for a further spike."""
    weights = problems()[1]
    locations = np.tile([[0.0, 0.0], [0.0, 0.5], [0.0, 1.0]], (SIZE, 1, 1))
    moments = plane_moments_of(locations, weights, 6)
    noise = 1e-7
    moments[:, 0, 1:] += noise * np.random.default_rng(0).choice([-1, 1], (SIZE, 5))
    assert (solve(moments, noise=noise, method=method).status == jm.Status.OK).all()


def test_a_fit_that_starts_far_off_takes_further_steps():
    locations, weights, _ = problems()
    locations[:, 2] = (locations[:, 0] + locations[:, 1]) / 2 + 1e-3 * (locations[:, 2] - 1 / 3)
    locations = 0.2 + locations / 3
    errors = problems(1e-12)[2] - problems()[2]
    result = solve(plane_moments_of(locations, weights, 6) + errors, noise=1e-12)
    assert np.quantile(result.residual, 0.95) < 1e-11


@pytest.mark.parametrize("noise", [1e-4, 1e-7, 1e-11])
@pytest.mark.parametrize("layout", ["boundary", "cluster"])
def test_ok_result_matches_moments_within_ten_bounds(layout, noise):
    rng = np.random.default_rng(7)
    locations, weights = rng.dirichlet(np.full(3, 0.15), (SIZE, 3))[..., :2], rng.dirichlet(np.full(3, 0.5), SIZE)
    if layout == "cluster":
        locations = 0.3 + 0.3 * 10 ** rng.uniform(-3, 0, (SIZE, 3, 1)) * locations
    moments = plane_moments_of(locations, weights, 6) + problems(noise)[2] - problems()[2]
    result = solve(moments, noise=noise)
    residuals = abs(plane_moments_of(result.mixture.locations, result.mixture.weights, 6) - moments)
    is_matched = residuals[:, np.indices((6, 6)).sum(0) < 6].max(1) <= 10 * noise
    assert_same(result.status, np.where(is_matched, jm.Status.OK, jm.Status.NOT_CONVERGED))
    assert is_matched.mean() >= 0.95
    assert_in_triangle(result.mixture)


def test_fewer_spikes_than_k_with_noise():
    locations, weights, _ = problems(k=2)
    errors = problems(1e-9)[2] - problems()[2]
    result = solve(plane_moments_of(locations, weights, 6) + errors, noise=1e-9)
    assert (result.rank == 2).all()
    assert np.median(spike_error(result.mixture, locations, weights)) < 1e-7


@pytest.mark.parametrize("method", METHODS)
def test_inconsistent_moments(method):
    inside = np.array([[0.1, 0.1], [0.6, 0.2], [0.2, 0.7], [0.35, 0.35]])
    four = plane_moments_of(inside, np.full(4, 0.25), 6)
    signed = plane_moments_of(inside[:3], [0.7, 0.7, -0.4], 6)
    outside = plane_moments_of([[0.1, 0.1], [0.2, 0.3], [0.7, 0.5]], [0.45, 0.45, 0.1], 6)
    result = solve(np.stack([four, signed, outside]), noise=1e-8, method=method)
    assert (result.status == jm.Status.INCONSISTENT).all()
    assert_in_triangle(result.mixture)


@pytest.mark.parametrize("method", METHODS)
def test_bad_problems_touch_no_other(method):
    moments = problems(1e-8)[2]
    spoilt = np.where(np.indices((6, 6)).sum(0) < 6, moments, np.nan)
    spoilt[0, 2, 3], spoilt[1, 0, 0], spoilt[2] = np.inf, -1, 0
    clean, result = (solve(table, noise=1e-8, method=method) for table in (moments, spoilt))
    assert result.status[:3].tolist() == [jm.Status.INVALID_INPUT] * 2 + [jm.Status.OK]
    assert np.isnan(result.mixture.locations[:2]).all()
    assert (result.mixture.weights[2] == 0).all()
    assert_same(*(jax.tree.map(lambda leaf: leaf[3:], one) for one in (clean, result)))


def test_origin_units_and_mass():
    locations, weights, _ = problems()
    for scale, shift, mass, tolerance in [([1e-9, 1e6], 0, 1e-30, 1e-12), ([1, 1], [10, -10], 1e20, 1e-7)]:
        moved = locations * scale + shift
        result = jm.recover_plane(plane_moments_of(moved, mass * weights, 6), 3)
        back = jm.Mixture((np.asarray(result.mixture.locations) - shift) / scale, result.mixture.weights / mass)
        assert (result.status == jm.Status.OK).all()
        assert np.median(spike_error(back, locations, weights)) < tolerance


def test_a_batch_of_domains_and_bounds_in_float32():
    moments = plane_moments_of([[3.0, 4.0]], [2.0], 4).astype(np.float32)
    result = jm.recover_plane(moments, 1, noise=np.full((4, 1), 1e-4), domain=jm.Ball([10.0, 1.0, -1.0]))
    assert result.mixture.locations.dtype == np.float32
    assert result.status.tolist() == [jm.Status.OK, jm.Status.INCONSISTENT, jm.Status.INVALID_INPUT]
    assert_close(result.mixture.locations[:2, 0], [[3, 4], [0.6, 0.8]], 1e-6)


def test_five_spikes():
    locations, weights, moments = problems(1e-12, k=5)
    result = jm.recover_plane(moments, 5, noise=1e-12, domain=jm.Box(0, 1))
    assert np.median(spike_error(result.mixture, locations, weights)) < 1e-8


def loss(flat, method):
    mixture = jm.recover_plane(flat.reshape(*flat.shape[:-1], 4, 4), 2, noise=1e-4, method=method).mixture
    return (jnp.sin(mixture.locations).prod(-1) * mixture.weights**2).sum(-1)


@jax.jit(static_argnums=1)
def gradients_of(points, method):
    """For four problems with k = 2."""
    return jax.vmap(jax.grad(partial(loss, method=method)))(points)


@pytest.mark.parametrize("method", METHODS)
def test_derivatives(method):
    pairs = np.array([[[0.1, 0.7], [0.6, 0.2]], [[0.5, 0.5], [0.5, 0.5]], [[0, 0], [0, 0]], [[np.nan, 0], [0, 0]]])
    points = plane_moments_of(pairs, np.tile([0.4, 0.6], (4, 1)), 4).reshape(4, 16)
    points[0] += 5e-5 * np.cos(np.arange(16))
    gradients = gradients_of(points, method)
    assert_close(gradients[0], central_differences(partial(loss, method=method), points[0], 1e-7), 1e-6)
    assert np.isfinite(gradients).all()
    assert (gradients[3] == 0).all()


@pytest.mark.parametrize(
    ("moments", "options", "name"),
    [
        (np.ones(6), {}, "moments"),
        (np.ones((5, 6)), {}, "moments"),
        (np.ones((6, 6)), {"k": 13}, "k"),
        (np.ones((6, 6)), {"noise": np.ones(6)}, "noise"),
        (np.ones((6, 6)), {"domain": (0, 1)}, "domain"),
        (np.ones((6, 6)), {"domain": jm.Box(0, [1, 1, 1])}, "domain"),
        (np.ones((2, 6, 6)), {"domain": jm.Ball([1, 2, 3])}, "domain"),
        (np.ones((6, 6)), {"method": "best"}, "method"),
    ],
)
def test_bad_arguments(moments, options, name):
    with pytest.raises(ValueError, match=f"`{name}`"):
        jm.recover_plane(moments, **{"k": 3, **options})
