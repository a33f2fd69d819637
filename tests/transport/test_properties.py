"""The laws of the transport distance, on the line and in space."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import jaxmoments as jm

K, ROWS = 4, 4
# Many of these tie, vanish or are tiny.
values = st.sampled_from([0.0, 1e-12, 0.5, 1.0]) | st.floats(1e-6, 1)
pytestmark = pytest.mark.parametrize("dim", [1, 2])


def mixtures(data, dim):
    """Three with mass one, whose weights may be signed."""
    locations = data.draw(arrays(float, (3, K, dim), elements=values, fill=st.nothing()))
    weights = data.draw(arrays(float, (3, K), elements=values | values.map(lambda w: -w), fill=st.nothing()))
    weights[:, 0] += 1 - weights.sum(1)
    return zip(locations, weights, strict=True)


def distances(*pairs):
    """For `ROWS` pairs of locations and weights."""
    a, b = (jm.Mixture(*map(np.stack, zip(*side, strict=True))) for side in zip(*pairs, strict=True))
    return np.asarray(jm.transport_distance(a, b))


@given(st.data())
def test_it_is_a_metric(dim, data):
    a, b, c = mixtures(data, dim)
    ab, ba, bc, ac = distances((a, b), (b, a), (b, c), (a, c))
    assert ab == pytest.approx(ba, abs=1e-14)
    assert ac <= ab + bc + 1e-14
    # Each coordinate is a test function, and a signed measure is no further from itself than rounding.
    assert ab >= abs(a[1] @ a[0] - b[1] @ b[0]).sum() - 1e-14
    assert abs(distances(*[(a, (a[0][::-1], a[1][::-1]))] * ROWS)).max() < 1e-14


@given(st.data(), st.floats(-10, 10), st.floats(-100, 100), st.floats(-100, 100))
def test_it_follows_shifts_and_scalings(dim, data, shift, length_exponent, mass_exponent):
    a, b, _ = mixtures(data, dim)
    length, mass = -(10**length_exponent), 10**mass_exponent
    moves = [(1, 0, 1), (1, shift, 1), (length, 0, 1), (1, 0, mass)]
    found = distances(*([(s * x + t, m * w) for x, w in (a, b)] for s, t, m in moves))
    np.testing.assert_allclose(found / [1, 1, -length, mass], found[0], atol=1e-13, rtol=0)


@given(st.data())
def test_a_pair_ignores_its_neighbours(dim, data):
    a, b, c = mixtures(data, dim)
    assert distances((a, b), (b, c), (c, a), (c, c))[0] == distances(*[(a, b)] * ROWS)[0]


gradient = jax.jit(jax.grad(jm.transport_distance))


@given(st.data())
def test_no_spike_has_a_slope_above_all_the_mass(dim, data):
    a, b, _ = mixtures(data, dim)
    slopes = gradient(jm.Mixture(*a), jm.Mixture(*b))
    assert (abs(slopes.locations) <= abs(a[1]).sum() + abs(b[1]).sum()).all()
    assert np.isfinite(slopes.weights).all()


def test_weights_normalized_in_float32_match_renormalized_weights(dim):
    rng = np.random.default_rng(0)
    locations, weights = rng.normal(size=(2, ROWS, K, dim)), rng.random((2, ROWS, K), np.float32)
    # A surplus that reached this atom would dominate the distance.
    locations[:, :, 0], weights[:, :, 0] = 1e6, 0
    weights = (weights / weights.sum(2, keepdims=True)).astype(float)
    assert abs(weights[0].sum(1) - weights[1].sum(1)).max() > 1e-8
    actual, expected = (
        jm.transport_distance(*map(jm.Mixture, locations, version))
        for version in (weights, weights / weights.sum(2, keepdims=True))
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
