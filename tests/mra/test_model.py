import tracemalloc

import jax
import numpy as np
import optax
import pytest
from scipy.special import softmax

from jaxmoments import mra

GROUPS = ["cyclic", "dihedral"]
SIGNAL = np.random.default_rng(0).normal(size=7)


@pytest.mark.parametrize("group", GROUPS)
def test_samples_are_uniform_images_plus_noise(brute, group):
    rows = np.asarray(mra.sample(jax.random.key(0), SIGNAL, 0.01, 14_000, group=group))
    images = brute.orbit(SIGNAL, group)
    nearest = brute.exponents(SIGNAL, rows, 1.0, group).argmax(1)
    np.testing.assert_allclose(np.bincount(nearest, minlength=len(images)), len(rows) / len(images), rtol=0.12)
    assert (rows - images[nearest]).std() == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize("group", GROUPS)
def test_distance_and_alignment_match_a_search_of_the_orbit(brute, group):
    others = np.random.default_rng(1).normal(size=(20, 7))
    gaps = np.linalg.norm(others[:, None] - brute.orbit(SIGNAL, group), axis=2)
    np.testing.assert_allclose(mra.distance(SIGNAL, others, group=group), gaps.min(1))
    np.testing.assert_allclose(mra.distance(SIGNAL, others, normalized=True, group=group), gaps.min(1) / 7**0.5)
    np.testing.assert_array_equal(mra.align(SIGNAL, others, group=group), brute.orbit(SIGNAL, group)[gaps.argmin(1)])


def test_a_batch_of_several_blocks_matches_brute_force(brute):
    others = np.random.default_rng(1).normal(size=(40_003, 7))
    gaps = np.linalg.norm(others[:, None] - brute.orbit(SIGNAL, "cyclic"), axis=2)
    np.testing.assert_allclose(mra.distance(others, SIGNAL), gaps.min(1), rtol=1e-14)
    np.testing.assert_allclose(mra.posterior(SIGNAL, others, 2.0), softmax(-(gaps**2) / 8, 1))


@pytest.mark.parametrize("length", [8, 400])
def test_images_whose_correlations_tie_are_told_apart(length):
    rng = np.random.default_rng(0)
    nearly_periodic = np.tile([1.0, -1.0], length // 2) + 1e-10 * rng.normal(size=length)
    signals = np.stack([nearly_periodic, rng.normal(size=length)])
    images = np.stack([np.roll(signals, shift, 1) for shift in range(length)])
    np.testing.assert_array_equal(mra.align(signals, images), images)


def test_long_nearly_periodic_signal_has_zero_distance_to_its_shift():
    signal = np.tile([2.0, -1.0], 2**14) + 1e-11 * np.random.default_rng(0).normal(size=2**15)
    assert mra.distance(signal, np.roll(signal, 20_001)) == 0


@pytest.mark.parametrize(("normalized", "divisor"), [(False, 1), (True, 7)])
def test_squared_distance_has_exact_hessian_at_zero(brute, normalized, divisor):
    def compute_loss(other):
        return mra.distance(other, SIGNAL, squared=True, normalized=normalized)

    expected = ((brute.orbit(SIGNAL[::-1]) - SIGNAL) ** 2).sum(1).min() / divisor
    assert compute_loss(SIGNAL[::-1]) == pytest.approx(expected)
    np.testing.assert_allclose(jax.hessian(compute_loss)(np.roll(SIGNAL, 2)), 2 * np.eye(7) / divisor)


def test_distance_is_exact_within_an_orbit_and_has_a_gradient_there():
    assert mra.distance(SIGNAL + 1e6, np.roll(SIGNAL + 1e6, 3)) == 0
    np.testing.assert_array_equal(jax.grad(mra.distance)(SIGNAL, SIGNAL), 0)


@pytest.mark.parametrize(("group", "length"), [("cyclic", 7), ("dihedral", 7), ("dihedral", 180)])
def test_posterior_is_bayes_rule(brute, group, length):
    signal = np.random.default_rng(0).normal(size=length)
    rows = brute.sample(signal, 5.0, 6, group)
    expected = softmax(brute.exponents(signal, rows, 5.0, group), 1)
    np.testing.assert_allclose(mra.posterior(signal, rows, 5.0, group=group), expected)


@pytest.mark.parametrize(
    ("restriction", "expected"),
    [
        (mra.Support([1, 0, 1, 0]), [1, 0, 3, 0]),
        (mra.Symmetric(), [1, 4, 3, 4]),
        (mra.Symmetric(np.array([True, True, False, False])), [1, 0, 0, 0]),
    ],
)
def test_restrictions_project(restriction, expected):
    np.testing.assert_array_equal(restriction.project([1, 2, 3, 6]), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mra.distance([1.0, 2.0], [1.0]), "one length"),
        (lambda: mra.distance([1j], [1.0]), "`a` must be real"),
        (lambda: mra.align([1.0], [1.0], group="affine"), "`group`"),
        (lambda: mra.sample(jax.random.key(0), [1.0], -1.0, 3), "`sigma`"),
        (lambda: mra.log_likelihood([1.0], [1.0], 1.0), r"`observations` must have shape \(n, L\)"),
        (lambda: mra.log_likelihood([1.0], [[1.0, 2.0]], 1.0), "`signal` has length 1"),
        (lambda: mra.log_likelihood([1.0], [[1.0]], 0.0), "positive"),
        (lambda: mra.log_likelihood([1.0], [[1.0]], [1.0, 2.0]), "scalar"),
        (lambda: mra.Support([0, 3, 5]), "boolean"),
        (lambda: mra.fit(np.ones((0, 3))), "empty"),
        (lambda: mra.fit(np.ones((1, 5000))), "limit is 4096"),
        (lambda: mra.fit(np.ones((2, 3)), max_starts=10**6), "`max_starts` must be at most"),
        (lambda: mra.fit(np.ones((2, 3)), max_steps=2**31), "`max_steps` must be at most"),
        (lambda: mra.fit(np.ones((2, 3)), optimizer=optax.sgd(1), batch_size=10**9), "`batch_size` must be at most"),
        (lambda: mra.sample(jax.random.key(0), SIGNAL, 1.0, 10**9), "`n` must be at most"),
        (lambda: mra.kl_divergence(jax.random.key(0), [1.0], [0.0], 1.0, draws=10**12), "`draws` must be at most"),
        (lambda: mra.fisher_information(jax.random.key(0), [1.0], 1.0, draws=10**12), "`draws` must be at most"),
        (lambda: mra.signals.collision_free_support(jax.random.key(0), 10**7, 1000), "`s` must be at most"),
        (lambda: mra.signals.dilute(jax.random.key(0), 10**10, 7), "`length` must be at most"),
        (lambda: mra.diagnostics.find_frequencies(np.ones(5000)), "limit is 2048"),
        (lambda: mra.diagnostics.second_moment_curvature(np.arange(10**5) < 1000), "over the limit"),
        (lambda: mra.fit(np.ones((2, 3)), restrict=mra.Support([True])), "`mask`"),
        (lambda: mra.fit(np.ones((2, 3)), restrict=[True] * 3), "`restrict`"),
        (lambda: mra.fit(np.ones((2, 3)), optimizer="adam"), "optax"),
        (lambda: mra.fit(np.ones((2, 3)), batch_size=1), "needs an `optimizer`"),
        (lambda: mra.fit(np.ones((2, 3)), log_prior=lambda signal: signal), "scalar"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


LONG_SIGNAL = np.zeros(10**6, np.int8)


@pytest.mark.parametrize(
    "call",
    [
        lambda: mra.fit(np.broadcast_to(LONG_SIGNAL, (4, 10**6))),
        lambda: mra.fit([LONG_SIGNAL] * 4),
        lambda: mra.fit(LONG_SIGNAL.reshape(-1, 10), max_starts=10**6),
        lambda: mra.summarize(LONG_SIGNAL.reshape(4, -1)),
        lambda: mra.estimate_invariants(LONG_SIGNAL.reshape(4, -1)),
        lambda: mra.invariants(LONG_SIGNAL),
        lambda: mra.fisher_information(jax.random.key(0), LONG_SIGNAL, 1.0),
        lambda: mra.asymptotic_error(jax.random.key(0), LONG_SIGNAL, 1.0),
        lambda: mra.sample(jax.random.key(0), LONG_SIGNAL, 1.0, 10**6),
    ],
)
def test_oversize_input_is_rejected_without_copy(call):
    jax.random.key(0)  # The first key compiles a program, which allocates memory.
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"limit is 4096|must be at most"):
            call()
        assert tracemalloc.get_traced_memory()[1] < LONG_SIGNAL.nbytes
    finally:
        tracemalloc.stop()


def test_a_seed_is_no_key():
    with pytest.raises(ValueError, match="`key` must be a JAX random key"):
        mra.sample(0, [1.0, 0.0], 1.0, 3)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units(brute, unit):
    rows = brute.sample(SIGNAL, 1.0, 20)
    np.testing.assert_allclose(mra.distance(unit * SIGNAL, unit * rows) / unit, mra.distance(SIGNAL, rows))
    np.testing.assert_allclose(mra.posterior(unit * SIGNAL, unit * rows, unit), mra.posterior(SIGNAL, rows, 1.0))
    term = mra.kl_leading_term(unit * SIGNAL, unit * SIGNAL[::-1], unit)
    assert term == pytest.approx(float(mra.kl_leading_term(SIGNAL, SIGNAL[::-1], 1.0)))
    both = jax.value_and_grad(mra.log_likelihood, (0, 2))
    value, gradients = both(unit * SIGNAL, unit * rows, unit)
    assert value + rows.size * np.log(unit) == pytest.approx(brute.log_densities(SIGNAL, rows, 1.0).sum())
    np.testing.assert_allclose(unit * np.hstack(gradients), np.hstack(both(SIGNAL, rows, 1.0)[1]))


def test_batches_of_distances_may_be_empty_and_must_broadcast():
    assert mra.distance(np.ones((0, 7)), SIGNAL).shape == (0,)
    with pytest.raises(ValueError, match="batch axes of `a` and `b` must broadcast"):
        mra.distance(np.ones((2, 7)), np.ones((3, 7)))
