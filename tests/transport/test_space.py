import jax
import numpy as np
import pytest
import scipy.optimize
from scipy.spatial.distance import cdist

import jaxmoments as jm
from jaxmoments.transport import simplex
from jaxmoments.transport.repair import nearest_probability_in_space
from tests.helpers import area_between, assert_close, central_differences

SIZE, M, N, DIM = 200, 4, 5, 3
# Enough coordinates for the costs to be summed along them.
WIDE = 70


def emd(x, u, y, v):
    """POT's distance between the positive and negative parts of the difference, equation (4)."""
    ot = pytest.importorskip("ot")
    points, masses = np.concatenate([x, y]), np.concatenate([u, -v])
    return ot.emd2(masses.clip(0), (-masses).clip(0), cdist(points, points, "cityblock"))


def draw(kind, seed, k, size=SIZE, dim=DIM):
    rng = np.random.default_rng(seed)
    x, w = rng.random((size, k, dim)), rng.dirichlet(np.ones(k), size)
    if kind == "ties":
        x, w = (2 * x).round(), rng.multinomial(8, np.ones(k) / k, size) / 8
    if kind == "thirds":
        x, w = (3 * x).round() / 3, np.full_like(w, 1 / k)
    if kind == "tiny":
        w *= 10 ** rng.uniform(-30, 0, w.shape)
    if kind == "clusters":
        x = x.round() + 1e-9 * rng.normal(size=x.shape)
    if kind == "signed":
        w += 2 * (w - rng.dirichlet(np.ones(k), size))
    return x, w / w.sum(1, keepdims=True)


def distance(x, u, y, v):
    return jm.transport_distance(jm.Mixture(x, u), jm.Mixture(y, v))


gradients = jax.jit(jax.grad(lambda *arrays: distance(*arrays).sum(), (0, 1)))


@pytest.mark.parametrize("kind", ["random", "ties", "thirds", "tiny", "clusters", "signed"])
@pytest.mark.parametrize(("m", "n", "size", "dim"), [(M, N, SIZE, DIM), (30, 45, 3, DIM), (M, N, 20, WIDE)])
def test_against_pot(kind, m, n, size, dim):
    arrays = *draw(kind, 0, m, size, dim), *draw(kind, 1, n, size, dim)
    assert_close(distance(*arrays), [emd(*problem) for problem in zip(*arrays, strict=True)], 1e-13)


@pytest.mark.parametrize("kind", ["random", "ties", "thirds", "signed"])
def test_a_mixture_is_at_no_distance_from_its_permutation(kind):
    x, u = draw(kind, 2, M)
    y, v = np.concatenate([x[:, ::-1], x[:, :1] + 1], 1), np.pad(u[:, ::-1], ((0, 0), (0, 1)))
    assert (distance(x, u, y, v) == 0).all()


@pytest.mark.parametrize(("length", "mass"), [(2.0**1020, 1), (2.0**-950, 1), (1, 2.0**900), (1, 2.0**-900)])
def test_any_scale(length, mass):
    (x, u), (y, v) = draw("random", 0, M), draw("random", 1, N)
    assert_close(distance(length * x, mass * u, length * y, mass * v), length * mass * distance(x, u, y, v), 1e-15)


def test_a_far_spike_of_tiny_weight_neither_hides_nor_blurs_the_rest():
    (x, u), (y, v) = draw("random", 0, M), draw("random", 1, N)
    u[:, 1] += u[:, 0]
    u[:, 0] = 0
    near = np.asarray(distance(x, u, y, v))
    x[:, 0, 0], u[::2, 0] = 1e40, 1e-40
    assert_close(distance(x, u, y, v), near + (u[:, 0] > 0), 1e-14)


def test_spikes_over_many_orders_of_magnitude_in_float32():
    rng = np.random.default_rng(0)
    x = np.float32(10 ** rng.uniform(-12, 12, (20_000, 10)))
    w = rng.random((2, 20_000, 5)) / (1 + np.stack([x[:, :5], x[:, 5:]]))
    u, v = np.float32(w / w.sum(-1, keepdims=True))
    found = distance(np.stack([x[:, :5]] * 2, -1), u, np.stack([x[:, 5:]] * 2, -1), v)
    # On a diagonal this is twice the distance on the line, here summed from the light end.
    masses = np.concatenate([u, -v], 1).astype(float)
    masses[np.arange(len(x)), abs(masses).argmax(1)] -= masses.sum(1)
    order = (-x).argsort(1)
    surplus, points = np.take_along_axis(masses, order, 1).cumsum(1), np.take_along_axis(x, order, 1).astype(float)
    np.testing.assert_allclose(found, -2 * (abs(surplus[:, :-1]) * np.diff(points)).sum(1), rtol=1e-5)


def test_collinear_spikes_and_one_coordinate_agree_with_the_line():
    (x, u), (y, v) = draw("signed", 0, M, dim=1), draw("ties", 1, N, dim=1)
    expected, direction = area_between(x[..., 0], u, y[..., 0], v), np.array([[[0.5, -0.25, 0.25]]])
    assert_close(distance(x * direction, u, y * direction, v), expected, 1e-14)
    assert_close(distance(x, u, y[..., 0], v), expected, 1e-14)


@pytest.mark.parametrize("dim", [1, DIM])
def test_complex_weights_add_their_two_parts(dim):
    (x, u), (y, v) = draw("signed", 0, M, 5, dim), draw("random", 1, N, 5, dim)
    imaginary = u - draw("random", 2, M, 5)[1]
    expected = [emd(x[i], u[i], y[i], v[i]) + emd(x[i], imaginary[i], y[i], 0 * v[i]) for i in range(4)]
    imaginary[4, 0] += 1e-4
    found = distance(x, u + 1j * imaginary, y, v)
    assert_close(found[:4], expected, 1e-14)
    assert found[4] == np.inf


def test_float32_under_vmap_with_broadcasting():
    (x, u), (y, v) = draw("thirds", 0, M, 6), draw("random", 1, N, 7)
    found = jax.jit(jax.vmap(distance, (0, 0, None, None)))(*map(np.float32, (x, u, y, v)))
    assert found.dtype == np.float32
    assert_close(found, [[emd(x[i], u[i], y[j], v[j]) for j in range(7)] for i in range(6)], 1e-6)


def test_gradient_and_hessian():
    (x, u), (y, v) = draw("signed", 3, M, 1), draw("random", 4, N, 1)

    def of_numbers(numbers):
        locations, weights = numbers[..., :-M].reshape(*numbers.shape[:-1], M, DIM), numbers[..., -M:]
        return distance(locations, weights / weights.sum(-1, keepdims=True), y[0], v[0])

    point = np.r_[x.ravel(), u[0]]
    gradient = jax.jit(jax.vmap(jax.grad(of_numbers)))
    assert_close(gradient(np.tile(point, (32, 1)))[0], central_differences(of_numbers, point, 1e-6), 1e-8)
    assert_close(jax.jit(jax.hessian(of_numbers))(point), central_differences(gradient, point, 1e-6), 1e-8)


def test_derivatives_at_ties_are_subgradients_and_bad_rows_have_none():
    (x, u), (y, v) = draw("ties", 0, M), draw("ties", 1, N)
    x[0, 0, 0], u[1, 0], u[2, 0] = np.nan, np.inf, 2
    values = distance(x, u, y, v)
    np.testing.assert_array_equal(values[:3], [np.nan, np.nan, np.inf])
    moves, potentials = gradients(x, u, y, v)
    assert not moves[:3].any()
    assert not potentials[:3].any()
    # The distance is convex in the weights, so it lies above its tangent.
    other = draw("signed", 5, M)[1]
    assert (distance(x, other, y, v)[3:] >= values[3:] + (potentials * (other - u)).sum(1)[3:] - 1e-14).all()


def test_coordinates_that_all_spikes_share_change_no_value_or_derivative():
    (x, u), (y, v) = draw("random", 0, M), draw("random", 1, N)
    x[0, 0, 0] = np.nan
    wide_x, wide_y = (np.pad(points, ((0, 0), (0, 0), (0, WIDE - DIM)), constant_values=1) for points in (x, y))
    (moves, potentials), (wide_moves, wide_potentials) = gradients(x, u, y, v), gradients(wide_x, u, wide_y, v)
    assert_close(wide_moves, np.pad(moves, ((0, 0), (0, 0), (0, WIDE - DIM))), 1e-14)
    assert_close(wide_potentials, potentials, 1e-14)


def test_a_weightless_spike_may_be_further_away_than_any_float():
    (x, u), (y, v) = draw("random", 0, M), draw("random", 1, N)
    u[:, 1] += u[:, 0]
    u[:, 0] = 0
    near = np.asarray(distance(x, u, y, v))
    x[:, 0] = 1e308
    assert_close(distance(x, u, y, v), near, 1e-14)


def test_an_unfinished_plan_is_nan(monkeypatch):
    monkeypatch.setattr(simplex, "MOST_ROUNDS", 1)
    costs = simplex.pair_costs(np.array([[[0.0], [1.0], [5.0]]]))
    with jax.numpy_rank_promotion("allow"):
        assert np.isnan(jax.jit(simplex.cheapest_plan)(costs, np.array([[1.0], [-1.0]])).flows).all()


def test_bad_arguments_and_an_empty_batch():
    one = jm.Mixture(np.ones((1, 2)), [1.0])
    with pytest.raises(ValueError, match="same dimension, not 2 and 1"):
        jm.transport_distance(one, jm.Mixture([0.0], [1.0]))
    with pytest.raises(ValueError, match="real locations"):
        jm.transport_distance(jm.Mixture([1j], [1.0]), one)
    with pytest.raises(ValueError, match="4096 spikes together, not 4097"):
        jm.transport_distance(one, jm.Mixture(np.ones((4096, 2)), np.ones(4096)))
    assert jm.transport_distance(one, jm.Mixture(np.ones((0, 3, 2)), np.ones((0, 3)))).shape == (0,)


@pytest.mark.parametrize("k", [3, 7])
def test_repair_solves_its_linear_program(k):
    x, signed = draw("ties", k, k, 60, 2)[0], draw("signed", k, k, 60)[1]
    x[30:] = draw("random", k, k, 30, 2)[0]
    x[1], signed[0] = 0, np.r_[0, np.full(k - 1, 1 / (k - 1))]
    with jax.numpy_rank_promotion("allow"):
        repair = jax.jit(lambda w, change: jax.jvp(lambda w: nearest_probability_in_space(x.T, w), (w,), (change,)))
        change = np.random.default_rng(0).normal(size=(k, 60))
        (repaired, slope), (moved, _) = repair(signed.T, change), repair(signed.T + 1e-7 * change, change)
    assert_close(slope[:, 1:], (moved - repaired)[:, 1:] / 1e-7, 1e-7)
    repaired = np.asarray(repaired).T
    assert (repaired >= 0).all()
    assert (repaired[0] == signed[0]).all()
    assert_close(repaired.sum(1), 1, 1e-14)
    # The unknowns are the flows between all spikes, and no spike may end below zero.
    outflow = np.kron(np.eye(k), np.ones(k)) - np.kron(np.ones(k), np.eye(k))
    for points, weights, found in zip(x, signed, repaired, strict=True):
        costs = cdist(points, points, "cityblock").ravel()
        needed = scipy.optimize.linprog(costs, A_eq=outflow[1:], b_eq=(weights - found)[1:]).fun
        assert needed == pytest.approx(scipy.optimize.linprog(costs, outflow, weights).fun, abs=1e-9)
