"""What holds of every recovery in the plane and in d dimensions. The shapes are those of the two files of examples."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import jaxmoments as jm
from tests.helpers import assert_same, plane_moments_of, spike_error
from tests.recovery import test_plane as plane
from tests.recovery import test_projected as projected

pytestmark = pytest.mark.filterwarnings("ignore::jaxmoments.StatusWarning")

methods = st.sampled_from(plane.METHODS)
noises = st.integers(-14, -3).map(lambda exponent: 10.0**exponent)
# Many of these tie, vanish or are tiny.
shares = st.sampled_from([0.0, 1e-12, 1e-6, 0.5, 1.0]) | st.floats(1e-3, 1)


def simplices(*shape):
    """Rows that sum to one."""
    rows = arrays(float, shape, elements=shares, fill=st.nothing())
    return rows.map(lambda rows: rows + (rows.sum(-1, keepdims=True) == 0)).map(lambda r: r / r.sum(-1, keepdims=True))


@st.composite
def mixtures(draw, k, dim):
    """Spikes in the simplex, drawn toward the first by any amount."""
    locations, spread = draw(simplices(k, dim)), draw(shares)
    return (1 - spread) * locations[0] + spread * locations, draw(simplices(k))


def errors(size):
    """Within [-1, 1], and none in the mass."""
    tables = arrays(float, (size, size), elements=st.floats(-1, 1))
    return tables.map(lambda table: table * (np.indices(table.shape).sum(0) > 0))


@given(mixtures(3, 3), noises, errors(6), methods)
def test_moments_within_their_noise_give_a_mixture_in_the_plane(mixture, noise, unit_errors, method):
    moments = plane_moments_of(mixture[0][:, :2], mixture[1], 6) + noise * unit_errors
    result = plane.solve(moments[None], noise=noise, method=method)
    plane.assert_in_triangle(result.mixture)
    assert method == "prony" or result.residual < 4 * noise**0.5
    if method == "auto" and result.residual > 10 * noise:
        assert result.status == jm.Status.NOT_CONVERGED or result.residual < 10 * (noise + 2e-15)
    else:
        assert result.status == jm.Status.OK


@given(arrays(float, (6, 6), elements=st.floats(-2, 2) | st.sampled_from([np.nan, np.inf, 1e300])), methods)
def test_any_table_gives_a_mixture_or_says_why_not(table, method):
    result = plane.solve(table[None], noise=1e-8, method=method)
    readable = np.isfinite(table[np.indices((6, 6)).sum(0) < 6]).all() and table[0, 0] >= -1e-8
    assert (result.status == jm.Status.INVALID_INPUT) == (not readable)
    if readable:
        assert (result.mixture.locations >= 0).all()
        assert (result.mixture.locations.sum(-1) <= 1 + 1e-15).all()
        assert (result.mixture.weights >= 0).all()
        np.testing.assert_allclose(result.mixture.weights.sum(), table[0, 0], atol=1e-8)


@given(mixtures(3, 3), noises, errors(6), methods)
def test_a_problem_in_the_plane_ignores_its_neighbours(mixture, noise, unit_errors, method):
    moments = plane.problems(noise)[2]
    moments[7] = plane_moments_of(mixture[0][:, :2], mixture[1], 6) + noise * unit_errors
    together, alone = (plane.solve(rows, noise=noise, method=method) for rows in (moments, moments[7:8]))
    assert_same(jax.tree.map(lambda leaf: leaf[7:8], together), alone)


@given(arrays(float, 2, elements=st.floats(-30, 30)), arrays(float, 2, elements=st.floats(-1, 1)), st.floats(-30, 30))
def test_the_plane_follows_shifts_and_scalings(exponents, shift, mass_exponent):
    (locations, weights, _), scale, mass = plane.problems(), 10**exponents, 10**mass_exponent
    result = jm.recover_plane(plane_moments_of((locations + shift) * scale, mass * weights, 6), 3)
    back = jm.Mixture(np.asarray(result.mixture.locations) / scale - shift, result.mixture.weights / mass)
    assert (result.status == jm.Status.OK).all()
    assert spike_error(back, locations, weights).max() < 1e-7


@given(st.lists(mixtures(2, 3), min_size=4, max_size=4), errors(4), methods)
def test_gradients_in_the_plane_are_finite(four, unit_errors, method):
    moments = np.stack([plane_moments_of(locations[:, :2], weights, 4) for locations, weights in four])
    assert np.isfinite(plane.gradients_of((moments + 1e-4 * unit_errors).reshape(4, 16), method)).all()


@given(mixtures(3, projected.DIM), noises)
def test_answers_within_their_noise_give_a_mixture_that_ignores_its_neighbours(mixture, noise):
    locations, weights = projected.mixtures()
    locations[0], weights[0] = mixture
    copies = (np.broadcast_to(array[:1], array.shape) for array in (locations, weights))
    together, alone = (
        projected.solve(projected.oracle_of(*rows, noise), noise) for rows in ((locations, weights), copies)
    )
    assert_same(*(jax.tree.map(lambda leaf: leaf[0], result) for result in (together, alone)))
    assert (together.status != jm.Status.INCONSISTENT).all()
    assert (together.residual[together.status == jm.Status.OK] <= 10 * (noise + 1e-14)).all()
    assert (together.mixture.locations >= 0).all()
    assert (together.mixture.weights >= 0).all()
    np.testing.assert_allclose(together.mixture.locations.sum(-1), 1)
    np.testing.assert_allclose(together.mixture.weights.sum(-1), 1)


@given(simplices(projected.DIM), st.floats(0.3, 1), st.floats(-30, 30))
def test_projections_follow_shifts_and_scalings(centre, scale, mass_exponent):
    (locations, weights), mass = projected.mixtures(), 10**mass_exponent
    result = projected.solve(projected.oracle_of(scale * locations + (1 - scale) * centre, mass * weights, 0), 0.0)
    back = jm.Mixture((result.mixture.locations - (1 - scale) * centre) / scale, result.mixture.weights / mass)
    assert (result.status == jm.Status.OK).all()
    assert spike_error(back, locations, weights).max() < 1e-8
