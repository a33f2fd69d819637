import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import least_squares

from benchmarks.sparse import concentration, load_crystal
from jaxmoments import Status, StatusWarning, phase

pytestmark = pytest.mark.usefixtures("optimised")


def sparse_signal(seed, sparsity=10, shape=(80,)):
    rng, signal = np.random.default_rng(seed), np.zeros(shape)
    signal.flat[rng.choice(signal.size, sparsity, replace=False)] = rng.normal(size=sparsity)
    return signal / np.linalg.norm(signal)


def power_of(signal):
    return abs(np.fft.fftn(signal)) ** 2


def noisy_power(seed, level):
    noise = np.random.default_rng(seed).normal(size=80)
    return power_of(sparse_signal(seed)) * (1 + level * (noise + noise[-np.arange(80)]) / 2**0.5)


def assert_recovers(signal, sparsity, within=1e-8, **options):
    found, status, _ = phase.retrieve(power_of(signal), sparsity, **options)
    assert status == Status.OK
    assert phase.distance(found, signal) <= within * np.linalg.norm(signal)
    return found


@pytest.mark.parametrize(("true", "stated"), [(10, 10), (10, 14), (1, 1), (2, 2), (3, 6)])
def test_exact_spectra(true, stated):
    for seed in range(20):
        assert np.count_nonzero(assert_recovers(sparse_signal(seed, true), stated)) == true


@pytest.mark.parametrize("scale", [0, 1e-100, 1e100])
def test_any_scale(scale):
    assert_recovers(scale * sparse_signal(0), 10)


def test_entries_too_small_for_float32():
    signal = sparse_signal(1, 9)
    signal[np.flatnonzero(signal == 0)[5]] = 1e-9
    assert_recovers(signal, 10, within=1e-12)


def test_unmeasured_frequencies_are_ignored_and_restored():
    signal, measured = sparse_signal(2, 7), np.ones(80, bool)
    measured[[0, 1, 2, 17, -17, -2, -1]] = measured[50:60] = False
    found, status, _ = phase.retrieve(np.where(measured, power_of(signal), np.nan), 7, measured=measured)
    assert status == Status.OK
    assert phase.distance(found, signal) < 1e-8


def test_three_dimensions_of_odd_sizes_and_nonnegative():
    assert_recovers(abs(sparse_signal(3, 20, (6, 9, 7))), 20, nonnegative=True)


def test_missing_entries_do_not_pass_for_noise_in_a_large_problem():
    for seed in range(3):
        with pytest.warns(StatusWarning, match="NOT_CONVERGED"):
            assert phase.retrieve(power_of(sparse_signal(seed, 40, (64, 64))), 36).unexplained < 0.01


@pytest.mark.parametrize("values", [np.ones(3), np.ones(6), np.repeat([1.0, -1.0], 4)])
@pytest.mark.parametrize("spare", [0, 2])
def test_symmetric_signals_get_all_their_digits(values, spare):
    assert_recovers(np.pad(np.kron(values, [1, 0, 0]), (0, 80 - 3 * len(values))), len(values) + spare)


def test_a_near_miss_of_a_noise_free_spectrum_is_not_ok():
    signal = np.zeros(80)
    signal[[0, 4, 6, 7, 9, 12, 13]] = -1, -1, -1, 1, -1, -1, -1
    with pytest.warns(StatusWarning, match="NOT_CONVERGED"):
        assert phase.retrieve(power_of(signal), 5).unexplained < 0.02


def test_a_rounded_spectrum_of_a_signal_on_a_sublattice_counts_as_noisy():
    signal = np.kron(sparse_signal(0, 4, (40,)), [1, 0])
    assert phase.retrieve(power_of(signal).round(3), 4).status == Status.OK


def test_a_noisy_spectrum_gets_the_least_squares_fit():
    power = noisy_power(4, 0.05)
    result = phase.retrieve(power, 10)
    basis = np.fft.fft(np.eye(80))[:, np.flatnonzero(result.signal)]
    best = least_squares(lambda values: abs(basis @ values) - np.sqrt(power), result.signal[result.signal != 0])
    assert result.status == Status.OK
    assert phase.distance(result.signal, sparse_signal(4)) < 0.05
    assert result.unexplained == pytest.approx(2 * best.cost / power.sum(), rel=1e-3)


def test_tolerance_decides_what_counts_as_explained():
    assert phase.retrieve(noisy_power(4, 0.05), 10, tolerance=0.01).status == Status.OK
    with pytest.warns(StatusWarning):
        assert phase.retrieve(noisy_power(4, 0.05), 10, tolerance=0, max_iterations=20_000).status != Status.OK


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "spectrum",
    [
        lambda seed: power_of(sparse_signal(seed, 80)),
        lambda seed: power_of(sparse_signal(seed, 10)),
        lambda seed: np.random.default_rng(seed).uniform(0.5, 1.5, 80),
        lambda seed: -power_of(sparse_signal(seed, 3)),
    ],
    ids=["dense", "two entries too many", "flat", "negative"],
)
def test_an_unexplained_spectrum_is_never_ok(spectrum, seed):
    with pytest.warns(StatusWarning, match="NOT_CONVERGED"):
        result = phase.retrieve(spectrum(seed), 8, max_iterations=100_000)
    assert np.count_nonzero(result.signal) <= 8
    assert result.unexplained > 1e-9
    assert result.iterations < 101_000


def test_a_search_on_threads_is_repeatable():
    with pytest.warns(StatusWarning):
        first, second = (phase.retrieve(power_of(sparse_signal(0, 80)), 8, max_iterations=200_000) for _ in range(2))
    assert np.array_equal(first.signal, second.signal)


def test_jit_vmap_and_derivatives_with_an_invalid_problem_in_the_batch():
    def fourth_moment(power):
        result = phase.retrieve(power, 10)
        return (result.signal**4).sum(), result.status

    signal = sparse_signal(5)
    move = np.random.default_rng(0).normal(size=80) * (signal != 0)
    change = 2 * (np.fft.fft(signal).conj() * np.fft.fft(move)).real
    powers = np.stack([power_of(signal), np.full(80, np.nan)])
    (values, status), slopes = jax.jit(jax.vmap(jax.value_and_grad(fourth_moment, has_aux=True)))(powers)
    assert status.tolist() == [Status.OK, Status.INVALID_INPUT]
    np.testing.assert_allclose(values, [(signal**4).sum(), np.nan])
    assert slopes[0] @ change == pytest.approx(4 * signal**3 @ move)
    assert not slopes[1].any()


def test_precision_follows_the_input():
    signal = sparse_signal(6)
    with jax.enable_x64(False):
        wide, narrow = (phase.retrieve(power, 10) for power in (power_of(signal), jnp.asarray(power_of(signal))))
    assert (type(wide.signal), wide.signal.dtype, narrow.signal.dtype) == (np.ndarray, np.float64, np.float32)
    assert phase.distance(wide.signal, signal) < 1e-8
    assert phase.distance(narrow.signal, signal) < 1e-5


@pytest.mark.parametrize("name", ["100E", "100H", "140M"])
def test_crystals(data_folder, name):
    power, measured = load_crystal(data_folder / "phase" / f"data{name}")
    signal, status, _ = phase.retrieve(power, 8 * int(name[:3]), nonnegative=True, measured=measured)
    assert status == Status.OK
    assert signal.min() == 0
    assert concentration(signal, power, measured, 8 * int(name[:3])) > 0.95


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"power": np.ones((2,) * 4)}, "power"),
        ({"power": np.ones(8, complex)}, "real"),
        ({"sparsity": 9}, "sparsity"),
        ({"measured": np.ones(4, bool)}, "measured"),
        ({"tolerance": -1}, "tolerance"),
    ],
)
def test_bad_arguments(change, name):
    with pytest.raises(ValueError, match=name):
        phase.retrieve(**{"power": np.ones(8), "sparsity": 2} | change)


@pytest.mark.parametrize("shape", [(7,), (3, 4), (2, 3, 3)])
def test_distance_equals_brute_force(shape):
    axes = tuple(range(len(shape)))
    for a, b in np.random.default_rng(0).normal(size=(10, 2, *shape)):
        faces = itertools.product([a, -a, np.flip(a), -np.flip(a)], np.ndindex(shape))
        least = min(np.linalg.norm(np.roll(face, shift, axes) - b) for face, shift in faces)
        for unit in (1, 1e-200, 1e200):
            assert float(phase.distance(unit * a, unit * b)) / unit == pytest.approx(least)


@pytest.mark.parametrize("shape", [(40,), (8, 12), (2**14,)])
def test_distance_within_orbit_is_zero_when_correlations_tie(shape):
    rng, axes = np.random.default_rng(1), tuple(range(len(shape)))
    noise, periodic = rng.normal(size=shape), np.indices(shape).sum(0) % 4 == 0
    impulse = (np.arange(noise.size) == 3).reshape(shape)
    for signal in (3e9 + noise, periodic + 1e-11 * noise, periodic + 1e-11 * impulse, np.full(shape, 0.1)):
        for transformed in (signal, -signal, -np.flip(signal)):
            expected = np.roll(transformed, [size // 2 + 3 for size in shape], axes)
            assert phase.distance(signal, expected) == 0
            np.testing.assert_array_equal(phase.align(signal, expected), expected)


def test_distance_matches_brute_force_for_nearly_periodic_signals():
    rng = np.random.default_rng(2)
    for a, b in 1e5 + np.tile([1.0, 0.0, -2.0, 0.5], 10) + 1e-9 * rng.normal(size=(10, 2, 40)):
        expected = min(np.linalg.norm(np.roll(a[::step], shift) - b) for step in (1, -1) for shift in range(40))
        assert phase.distance(a, b) == pytest.approx(expected, rel=1e-9, abs=0)
