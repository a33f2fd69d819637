import functools
import math
from fractions import Fraction

import jax
import numpy as np
import pytest

from jaxmoments import mra

GROUPS = ["cyclic", "dihedral"]
FIELDS = ["mean", "power_spectrum", "autocorrelation", "bispectrum"]


@pytest.mark.parametrize(("length", "group"), [(2, "cyclic"), (7, "dihedral"), (10, "cyclic"), (180, "cyclic")])
def test_invariants_of_a_signal_and_of_its_images_follow_their_definitions(brute, length, group):
    signal = np.random.default_rng(0).normal(size=length)
    spectrum, k = np.fft.fft(signal), np.arange(length)
    bispectrum = np.outer(spectrum, spectrum) * spectrum[(k[:, None] + k) % length].conj()
    expected = signal.mean(), abs(spectrum) ** 2, brute.orbit(signal) @ signal, bispectrum
    rows = brute.orbit(signal, group)
    for found in (mra.invariants(signal, group=group), mra.estimate_invariants(rows, 0.0, group=group)):
        for field, value in zip(FIELDS, expected, strict=True):
            np.testing.assert_allclose(getattr(found, field), value if group == "cyclic" else value.real, atol=1e-9)


def test_estimates_are_exactly_unbiased():
    # Noise of ±σ√L on one entry at a time has a Gaussian's first three moments.
    signal, sigma = np.array([2.0, -1.0, 0.5, 3.0, 1.0]), 1.5
    noises = sigma * 5**0.5 * np.concatenate([np.eye(5), -np.eye(5)])
    estimates = [mra.estimate_invariants(signal + np.stack([a, b]), sigma) for a in noises for b in noises]
    for field in FIELDS:
        mean = np.mean([getattr(estimate, field) for estimate in estimates], 0)
        np.testing.assert_allclose(mean, getattr(mra.invariants(signal), field), atol=1e-9)


def test_summaries_merge_and_estimate_sigma_far_from_the_origin(brute):
    signal = np.random.default_rng(0).normal(size=5)
    rows = brute.sample(signal + 1e6, 0.5, 60_000)
    whole, merged = mra.summarize(rows), mra.summarize(rows[100:]) + mra.summarize(rows[:100])
    for field in FIELDS:
        np.testing.assert_allclose(getattr(merged.invariants(), field), getattr(whole.invariants(), field), rtol=1e-7)
    assert whole.noise_variance() == pytest.approx(0.25, rel=0.02)
    np.testing.assert_allclose(whole.invariants().power_spectrum[1:], abs(np.fft.fft(signal)[1:]) ** 2, atol=0.05)


@pytest.mark.parametrize(("length", "group"), [(4, "cyclic"), (41, "cyclic"), (64, "cyclic"), (41, "dihedral")])
def test_exact_invariants_are_inverted(length, group):
    for seed in range(10):
        signal = np.random.default_rng(seed).normal(size=length)
        signal -= signal.mean() * (seed % 2)
        found = mra.invert_bispectrum(mra.invariants(signal, group=group), group=group)
        assert mra.distance(found, signal, group=group) < 1e-8


@pytest.mark.parametrize("group", GROUPS)
def test_moment_distances_are_norms_of_explicit_tensors(brute, group):
    def moment(signal, order):
        return np.mean([functools.reduce(np.multiply.outer, [x] * order) for x in brute.orbit(signal, group)], 0)

    a, b = np.random.default_rng(0).normal(size=(2, 5))
    for order in (1, 2, 5):
        expected = np.linalg.norm(moment(a, order) - moment(b, order))
        assert mra.moment_distance(a, b, order, group=group) == pytest.approx(expected)


@pytest.mark.parametrize(("order", "other"), [(1, [3.0, 1.0, 1.0]), (2, [2.0, 2.0, 0.0]), (3, [3.0, 0.0, 1.0])])
def test_the_leading_term_is_the_limit_of_the_divergence(brute, order, other):
    a, b, sigma = np.array([3.0, 1.0, 0.0]), np.array(other), 40.0
    term = mra.kl_leading_term(a, b, sigma)
    assert term == pytest.approx(
        mra.moment_distance(a, b, order) ** 2 / (2 * math.factorial(order) * sigma ** (2 * order))
    )
    assert term / brute.kl(a, b, sigma) == pytest.approx(1, rel=0.01)
    assert mra.kl_leading_term(a, np.roll(a, 1), sigma) == 0


def compute_exact_squared_distance(brute, a, b, order, group):
    """Return ‖Δ_m‖² from explicit tensors of rational numbers."""

    def compute_moment(signal):
        orbit = brute.orbit(np.array([Fraction(entry) for entry in signal]), group)
        return sum(functools.reduce(np.multiply.outer, [element] * order) for element in orbit) / len(orbit)

    return float(((compute_moment(a) - compute_moment(b)) ** 2).sum())


@pytest.mark.parametrize(("order", "group"), [(2, "cyclic"), (3, "cyclic"), (4, "dihedral")])
def test_moment_distance_resolves_nearby_signals(brute, order, group):
    a, direction = np.random.default_rng(1).normal(size=(2, 5))
    for step in (1.0, 1e-6, 1e-13):
        b = np.roll(a + step * direction, 2)
        expected = compute_exact_squared_distance(brute, a, b, order, group)
        assert mra.moment_distance(a, b, order, squared=True, group=group) == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize(("order", "step"), [(1, 1), (2, 1), (2, -1), (3, 1)])
def test_squared_moment_distance_has_exact_hessian_at_zero(brute, order, step):
    a = np.random.default_rng(1).normal(size=5)
    b = np.roll(a[::step], 1)

    def compute_moment(signal):
        return np.mean([functools.reduce(np.multiply.outer, [x] * order).ravel() for x in brute.orbit(signal)], 0)

    jacobian = np.array([compute_moment(b + 1e-20j * direction).imag / 1e-20 for direction in np.eye(5)])
    hessian = jax.jit(jax.hessian(lambda b: mra.moment_distance(a, b, order, squared=True)))(b)
    np.testing.assert_allclose(hessian, 2 * jacobian @ jacobian.T, atol=1e-10)


@pytest.mark.parametrize("step", [1, -1])
def test_leading_term_keeps_small_second_moment_difference(brute, step):
    a = np.array([3.0, 1.0, 0.0])
    b = (a + 2.0**-35 * np.array([1, 2, -3]))[::step]
    expected = compute_exact_squared_distance(brute, a, b, 2, "cyclic") / (4 * 40.0**4)
    assert mra.kl_leading_term(a, b, 40.0) == pytest.approx(expected, rel=1e-4, abs=0)


def test_summaries_of_different_groups_do_not_merge():
    rows = np.eye(4)
    with pytest.raises(ValueError, match="one `group`"):
        mra.summarize(rows) + mra.summarize(rows, group="dihedral")
