import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmoments as jm
from tests.helpers import assert_close, assert_same, moments_of, plane_moments_of, spike_error

pytestmark = pytest.mark.filterwarnings("ignore::jaxmoments.StatusWarning")
# Most tests share this batch size, k = 3, the dimension and the simplex, and so their compilation.
SIZE, DIM = 20, 10


def mixtures(k=3, dim=DIM, size=SIZE):
    rng = np.random.default_rng(k)
    return rng.dirichlet(np.ones(dim), (size, k)), rng.dirichlet(np.full(k, 3), size)


def oracle_of(locations, weights, noise, size=6):
    """An oracle that JAX cannot trace, and which keeps its questions."""
    rng = np.random.default_rng(0)

    def oracle(directions):
        oracle.questions.append(directions)
        moments = plane_moments_of(locations @ directions, weights, size)
        return moments + noise * rng.uniform(-1, 1, moments.shape) * (np.indices((size, size)).sum(0) > 0)

    oracle.questions = []
    return oracle


def solve(oracle, noise, **options):
    return jax.tree.map(np.asarray, jm.recover_projected(oracle, 3, DIM, noise=noise, domain=jm.Simplex(), **options))


@pytest.mark.parametrize("seed", range(5))
def test_no_direction_spoils_the_answer(seed):
    locations, weights = mixtures()
    oracle = oracle_of(locations, weights, 1e-8)
    result = solve(oracle, 1e-8, key=jax.random.key(seed))
    assert (result.status == jm.Status.OK).all()
    assert spike_error(result.mixture, locations, weights).max() < 3e-6
    assert result.residual.max() < 1e-7
    assert np.shape(oracle.questions) == (3 * DIM + 9, DIM, 2)
    assert np.abs(oracle.questions).max() <= 1


def test_spikes_that_coincide_in_the_plane_of_two_anchors():
    locations, weights = mixtures()
    first = oracle_of(locations, weights, 0)
    solve(first, 1e-10)
    seen = np.stack([first.questions[0][:, 0], first.questions[1][:, 0], np.ones(DIM)])
    hidden = np.linalg.svd(seen)[2][-1]
    locations[:, 0], locations[:, 1] = 1 / DIM + 0.09 * hidden, 1 / DIM - 0.09 * hidden
    result = solve(oracle_of(locations, weights, 1e-10), 1e-10)
    assert spike_error(result.mixture, locations, weights).max() < 1e-6


def test_a_loose_bound_hides_no_spike():
    locations, weights = mixtures()
    result = solve(oracle_of(locations, weights, 1e-8), 3e-3)
    assert (result.rank == 3).all()
    assert np.median(spike_error(result.mixture, locations, weights)) < 0.01


@pytest.mark.parametrize("noise", [1e-2, 1e-4, 1e-9])
def test_status_is_ok_exactly_where_moments_match(noise):
    rng = np.random.default_rng(5)
    locations, weights = rng.dirichlet(np.full(DIM, 0.1), (SIZE, 3)), rng.dirichlet(np.full(3, 0.3), SIZE)
    result = solve(oracle_of(locations, weights, noise), noise)
    assert_same(result.status, np.where(result.residual <= 10 * noise, jm.Status.OK, jm.Status.NOT_CONVERGED))
    assert (result.status == jm.Status.OK).mean() >= 0.8


def test_special_positions():
    locations, weights = mixtures()
    locations[0] = np.eye(DIM)[:3]
    locations[1, 1] = (locations[1, 0] + locations[1, 2]) / 2
    locations[2, 1] = locations[2, 0]
    locations[3] = 1 / DIM
    locations[4, :, :5] = 0.1 * np.ones(5)
    locations[4, :, 5:] *= 0.5 / locations[4, :, 5:].sum(-1, keepdims=True)
    result = solve(oracle_of(locations, weights, 1e-12), 1e-12)
    assert (result.status == jm.Status.OK).all()
    assert result.rank[:5].tolist() == [3, 3, 2, 1, 3]
    assert spike_error(result.mixture, locations, weights).max() < 1e-5
    assert (result.mixture.locations >= 0).all()
    np.testing.assert_allclose(result.mixture.locations.sum(-1), 1)


def test_statuses():
    locations, weights = mixtures(k=4)
    weights[1:, 3] = 0
    locations[1, 0, :2] += [-0.5, 0.5]
    weights[2] = 0
    exact = oracle_of(locations, weights, 1e-9)

    def oracle(directions):
        moments = exact(directions)
        moments[3, 1, 1] *= np.nan if len(exact.questions) == 17 else 1
        return moments

    result = solve(oracle, 1e-9)
    assert result.status[:4].tolist() == [jm.Status.INCONSISTENT] * 2 + [jm.Status.OK, jm.Status.INVALID_INPUT]
    assert (result.mixture.weights[2] == 0).all()
    assert np.isnan(result.mixture.locations[3]).all()
    assert spike_error(result.mixture, locations[:, :3], weights[:, :3])[4:].max() < 1e-5


def test_algorithm_3_needs_far_less_noise():
    locations, weights = mixtures()
    for noise, least, most in [(1e-15, 0, 1e-4), (1e-8, 0.05, 1)]:
        oracle = oracle_of(locations, weights, noise)
        result = solve(oracle, noise, method="prony")
        assert least <= np.median(jm.transport_distance(result.mixture, jm.Mixture(locations, weights))) < most
        assert len(oracle.questions) == DIM


def test_one_dimension():
    locations, weights = np.array([[-3.0], [5.0]]), np.array([0.5, 1.5])
    result = jm.recover_projected(oracle_of(locations, weights, 0, 4), 2, 1)
    assert_close(result.mixture.locations, locations, 1e-12)
    assert_close(result.mixture.weights, weights, 1e-12)


def test_derivatives_in_two_dimensions():
    """Recovery inverts the oracle, so its derivative is the identity."""

    def recovered(flat):
        oracle = jm.MixtureOracle(jm.Mixture(flat[:4].reshape(2, 2), flat[4:]))
        mixture = jm.recover_projected(oracle, 2, 2, domain=jm.Ball(2.0)).mixture
        flat = jnp.concatenate([mixture.locations.ravel(), mixture.weights])
        return flat, flat

    points = np.array([[-0.5, 0.3, 0.4, 0.9, 0.3, 0.7], [np.nan, 0.3, 0.4, 0.9, 0.3, 0.7]])
    awkward = np.array(
        [[0.4, 0.9, 0.4, 0.9, 0.3, 0.7], [0, 0, 0, 0, 0.5, 0.5], [2, 0, 0, 1, 1e-14, 1], [1, 0, 0, 1, 0, 0]]
    )
    jacobians, values = jax.jit(jax.vmap(jax.jacrev(recovered, has_aux=True)))(np.r_[points, awkward])
    assert_close(values[0], points[0], 1e-12)
    assert_close(jacobians[0], np.eye(6), 1e-9)
    assert np.isfinite(jacobians[2:]).all()


@pytest.mark.parametrize("explicit", [True, False])
def test_it_can_be_traced_on_a_mesh(explicit):
    def recovered(locations):
        ones = jnp.ones_like(locations[..., 0])
        if explicit:
            oracle = jm.TensorOracle([ones[:, 0], locations[:, 0]])
        else:
            oracle = jm.MixtureOracle(jm.Mixture(locations, ones), noise=1e-9)
        return jm.recover_projected(oracle, 1, 2).mixture.locations

    mesh, rows = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Explicit,)), jax.P("rows")
    locations = jax.device_put(np.ones((4, 1, 2)), jax.NamedSharding(mesh, rows))
    function = recovered if explicit else jax.shard_map(recovered, mesh=mesh, in_specs=rows, out_specs=rows)
    assert jax.eval_shape(function, locations).sharding.spec[0] == "rows"


@pytest.mark.parametrize(
    ("oracle", "options", "name"),
    [
        (lambda _: np.ones(6), {}, "oracle"),
        (lambda _: np.ones((5, 5)), {}, "oracle"),
        (lambda _: None, {}, "oracle"),
        (lambda r: np.ones((1 + (r[0, 1] > 0), 6, 6)), {}, "oracle"),
        (np.ones((6, 6)), {}, "oracle"),
        (jm.MixtureOracle(jm.Mixture(np.eye(3), np.ones(3))), {}, "dim"),
        (lambda _: np.ones((6, 6)), {"dim": 10**6}, "dim"),
        (lambda _: np.ones((6, 6)), {"noise": np.ones(6)}, "noise"),
        (lambda _: np.ones((6, 6)), {"domain": jm.Box(0, [1, 1])}, "domain"),
    ],
)
def test_bad_arguments(oracle, options, name):
    with pytest.raises(ValueError, match=f"`{name}"):
        jm.recover_projected(oracle, **{"k": 3, "dim": DIM, **options})


def test_the_oracles_give_the_moments_of_projections():
    locations, weights = mixtures(k=2, dim=3, size=4)
    directions = np.random.default_rng(0).uniform(-1, 1, (3, 2))
    tensors = [
        np.einsum(f"bk{''.join(',bk' + a for a in 'xyz'[:t])}->b{'xyz'[:t]}", weights, *[locations] * t)
        for t in range(4)
    ]
    read = np.indices((4, 4)).sum(0) < 4
    for oracle in jm.MixtureOracle(jm.Mixture(locations, weights)), jm.TensorOracle(tensors):
        assert_close(oracle(directions)[:, read], plane_moments_of(locations @ directions, weights, 4)[:, read], 1e-14)
        assert_close(oracle(directions[:, 0]), moments_of(locations @ directions[:, 0], weights, 4), 1e-14)
    with pytest.raises(ValueError, match="`tensors`"):
        jm.TensorOracle(tensors[1:3] + tensors[:1])


def test_a_noisy_oracle_declares_its_noise():
    locations, weights = mixtures()
    mixture = jm.Mixture(locations, weights)
    oracle = jm.MixtureOracle(mixture, noise=1e-7)
    first, again, second = (
        oracle(r) - mixture.project(r).moments(5) for r in np.eye(DIM, 2) * np.c_[[1, 1, -1]][..., None]
    )
    np.testing.assert_array_equal(first, again)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.2
    assert 0.9e-7 < abs(first).max() <= 1e-7
    assert (first[:, 0, 0] == 0).all()
    result = solve(oracle, None)
    assert (result.status == jm.Status.OK).all()
    assert 1e-8 < spike_error(result.mixture, locations, weights).max() < 1e-4


def test_a_tensor_oracle_declares_its_errors():
    locations, weights = mixtures(k=2, dim=3, size=1)
    tensors = [
        np.einsum(f"k{''.join(',k' + a for a in 'xyz'[:t])}->{'xyz'[:t]}", weights[0], *[locations[0]] * t)
        for t in range(4)
    ]
    oracle = jm.TensorOracle([tensor + 1e-6 for tensor in tensors], noise=1e-6)
    errors = abs(oracle(np.ones((3, 2))) - plane_moments_of(locations[0] @ np.ones((3, 2)), weights[0], 4))
    read = np.indices((4, 4)).sum(0) < 4
    np.testing.assert_allclose(errors[read], oracle.error_bound(4)[read], rtol=1e-7)
