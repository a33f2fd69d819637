"""Values of `recover` on ordinary and on hard input."""

import mpmath
import numpy as np
import pytest
import scipy.optimize
import scipy.special

import jaxmoments as jm
from benchmarks import line_baselines
from tests.helpers import area_between, assert_close, assert_same, assert_valid, awkward_mixtures, moments_of

METHODS = ["auto", "prony"]
ANYWHERE = (-np.inf, np.inf)
both_methods = pytest.mark.parametrize("method", METHODS)
quiet = pytest.mark.filterwarnings("ignore::jaxmoments.StatusWarning")


def assert_ok_results_match(result, moments, noise, min_ok_fraction):
    count, is_ok = moments.shape[-1], np.asarray(result.status == jm.Status.OK)
    locations, weights = (np.asarray(rows, float) for rows in (result.mixture.locations, result.mixture.weights))
    rounding = (
        np.finfo(moments.dtype).eps * 4 * count * moments_of(abs(locations), weights, count).max(-1, keepdims=True)
    )
    assert (abs(moments_of(locations, weights, count) - moments) <= 10 * (noise + rounding))[is_ok].all()
    assert is_ok.mean() >= min_ok_fraction


def distance(result, locations, weights):
    return area_between(result.mixture.locations, result.mixture.weights, locations, weights)


@both_methods
@pytest.mark.parametrize(
    ("rule", "moments", "support"),
    [
        (scipy.special.roots_sh_legendre, [1 / (t + 1) for t in range(8)], (0, 1)),
        (scipy.special.roots_laguerre, scipy.special.factorial(range(8)), (0, np.inf)),
        (scipy.special.roots_hermitenorm, np.sqrt(2 * np.pi) * np.array([1, 0, 1, 0, 3, 0, 15, 0]), ANYWHERE),
    ],
)
def test_classical_gauss_rules(method, rule, moments, support):
    result = jm.recover(moments, support=support, method=method)
    nodes, weights = rule(4)
    assert_close(result.mixture.locations, nodes, 1e-11)
    assert_close(result.mixture.weights, weights, 1e-11)
    assert (result.status, result.rank) == (jm.Status.OK, 4)


def test_tiny_weights_of_a_lognormal_keep_their_digits():
    with mpmath.workdps(100):
        moments = [mpmath.exp(t * t / 2) for t in range(12)]
        hankel = mpmath.matrix([moments[i : i + 6] for i in range(6)])
        lower = mpmath.lu_solve(hankel, -mpmath.matrix(moments[6:]))
        nodes = sorted(
            mpmath.eig(mpmath.matrix([[i == j + 1 for j in range(5)] + [-lower[i]] for i in range(6)]))[0], key=abs
        )
        weights = mpmath.lu_solve(mpmath.matrix([[x**t for x in nodes] for t in range(6)]), mpmath.matrix(moments[:6]))
    mixture = jm.recover(np.array(moments, float)).mixture
    np.testing.assert_allclose(mixture.locations, [float(abs(x)) for x in nodes], rtol=1e-10)
    np.testing.assert_allclose(mixture.weights, [float(abs(w)) for w in weights], rtol=1e-9)


@both_methods
@pytest.mark.parametrize(
    ("locations", "weights", "rank"),
    [
        pytest.param([0.3], [1], 1, id="one spike"),
        pytest.param([0.0], [1], 1, id="one spike at zero"),
        pytest.param([0.2, 0.7], [0.4, 0.6], 2, id="fewer spikes"),
        pytest.param([0.2, 0.2, 0.7, 0.7], [0.1, 0.3, 0.2, 0.4], 2, id="repeated spikes"),
        pytest.param([0.0, 1.0], [0.25, 0.75], 2, id="only the boundary"),
        pytest.param([0.0, 0.3, 0.6, 1.0], [0.1, 0.2, 0.3, 0.4], 4, id="boundary and inside"),
    ],
)
def test_degenerate_mixtures(method, locations, weights, rank):
    moments = moments_of(locations, weights, 8)
    exact = jm.recover(moments, support=(0, 1), method=method)
    assert_valid(exact.mixture, support=(0, 1))
    assert exact.rank == rank == np.count_nonzero(exact.mixture.weights)
    assert distance(exact, locations, weights) < 1e-12
    noisy = jm.recover(moments, noise=1e-12, support=(0, 1), method=method)
    assert_valid(noisy.mixture, support=(0, 1))
    assert noisy.rank == rank
    assert distance(noisy, locations, weights) < 1e-8


@both_methods
def test_a_weight_of_1e_minus_12_is_found(method):
    result = jm.recover(moments_of([0.2, 0.9], [1 - 1e-12, 1e-12], 8), support=(0, 1), method=method)
    assert result.rank == 2
    np.testing.assert_allclose(result.mixture.locations[:2], [0.2, 0.9], rtol=1e-3)
    np.testing.assert_allclose(result.mixture.weights[:2], [1, 1e-12], rtol=1e-2)


@both_methods
@pytest.mark.parametrize(("moments", "noise"), [(np.zeros(8), None), (np.zeros(8), 1e-3), (np.full(8, -5e-4), 1e-3)])
def test_no_mass(method, moments, noise):
    result = jm.recover(moments, noise=noise, support=(2, 3), method=method)
    assert_valid(result.mixture, 0, (2, 3))
    assert (result.status, result.rank, result.residual) == (jm.Status.OK, 0, abs(moments).max())


@both_methods
@pytest.mark.parametrize("noise", [None, 1e-9])
def test_one_spike(method, noise):
    mixture = jm.recover([4, -6], noise=noise, method=method).mixture
    np.testing.assert_allclose([mixture.locations, mixture.weights], [[-1.5], [4]], rtol=1e-9)


@both_methods
@pytest.mark.parametrize("relative_noise", [None, 1e-13])
def test_particle_sizes(method, relative_noise):
    sizes, counts = 1e-6 * np.array([0.5, 1, 2, 4]), 1e12 * np.array([0.4, 0.3, 0.2, 0.1])
    moments = moments_of(sizes, counts, 8)
    noise = relative_noise and relative_noise * moments
    mixture = jm.recover(moments, noise=noise, support=(0, np.inf), method=method).mixture
    np.testing.assert_allclose([mixture.locations, mixture.weights], [sizes, counts], rtol=1e-7)


@both_methods
@pytest.mark.parametrize("k", [3, 4, 9])
def test_narrow_cluster_far_from_the_origin(method, k):
    nodes, weights = scipy.special.roots_hermitenorm(12)
    result = jm.recover(
        moments_of(20 + 0.2 * nodes, weights / weights.sum(), 2 * k), support=(0, np.inf), method=method
    )
    assert_valid(result.mixture)
    x, w = result.mixture.locations, result.mixture.weights
    np.testing.assert_allclose([w @ x, w @ (x - 20) ** 2], [20, 0.04], rtol=1e-6)
    assert 3 <= result.rank <= 4
    if k == 3:
        np.testing.assert_allclose(x, 20 + 0.2 * np.sqrt(3) * np.array([-1, 0, 1]), atol=1e-3)


@pytest.mark.parametrize(("k", "sigma", "relative"), [(4, 1.5, 1e-3), (4, 2.5, 1e-10), (10, 1, 1e-3), (10, 1.5, 1e-6)])
def test_heavy_tails_with_relative_noise(k, sigma, relative):
    moments = np.exp((sigma * np.arange(2 * k)) ** 2 / 2)
    for support in [(0, np.inf), (0, 1e25), ANYWHERE]:
        mixture = jm.recover(moments, noise=relative * moments, support=support).mixture
        np.testing.assert_allclose(mixture.moments(2), moments[:3], rtol=30 * relative)


@quiet
@pytest.mark.parametrize("relative", [None, 1e-6])
def test_prony_says_when_heavy_tails_defeat_it(relative):
    moments = np.exp((1.5 * np.arange(18)) ** 2 / 2)
    result = jm.recover(moments, noise=relative and relative * moments, support=(0, np.inf), method="prony")
    assert result.status == jm.Status.NOT_CONVERGED or abs(result.mixture.moments(1)[1] / moments[1] - 1) < 1e-2


@quiet
def test_prony_gives_no_weight_to_a_root_whose_powers_overflow():
    for t in range(3, 18):
        for spikes in range(1, 8):
            moments = moments_of(np.linspace(0.1, 0.9, spikes), np.full(spikes, 1 / spikes), 18) + 1e3 * np.eye(18)[t]
            for noise in (None, 1e-15 * moments):
                assert_valid(jm.recover(moments, noise=noise, support=ANYWHERE, method="prony").mixture)


def test_moments_without_their_mass_get_that_advice():
    with pytest.warns(jm.StatusWarning, match="INCONSISTENT.*start with the mass, M_0"):
        jm.recover([0, 1, 0, 3, 0, 15, 0, 105], support=ANYWHERE)


def test_a_change_of_origin_and_unit_carries_over():
    x, w = np.array([0.1, 0.4, 0.5, 0.9]), [0.3, 0.2, 0.1, 0.4]
    for origin, unit in [(0, 1e-30), (0, 1e30), (-0.45, 3), (2, -1)]:
        mixture = jm.recover(moments_of(origin + unit * x, w, 8), support=ANYWHERE).mixture
        assert_close(mixture.locations, np.sort(origin + unit * x), 1e-7)


@both_methods
def test_moments_past_2k_reduce_the_error(method):
    rng = np.random.default_rng(0)
    x, w = rng.uniform([0.3, 0.8], [0.5, 1], (3000, 2)), rng.dirichlet([5, 5], 3000)
    moments = moments_of(x, w, 11) + rng.uniform(-1e-4, 1e-4, (3000, 11)) * (np.arange(11) > 0)
    noise = np.full((3000, 1), 1e-4)
    few, many = (jm.recover(moments[:, :n], 2, noise=noise, support=(0, 1), method=method) for n in (4, 11))
    assert distance(many, x, w).mean() < 0.5 * distance(few, x, w).mean()


@quiet
@both_methods
def test_moments_past_2k_without_noise(method):
    x, w = [0.1, 0.5, 0.9], [0.3, 0.3, 0.4]
    moments = moments_of([x, x], [w, [0.5, 0, 0.5]], 7)
    result = jm.recover(moments, 2, method=method)
    assert result.status.tolist() == [jm.Status.INCONSISTENT, jm.Status.OK]
    assert_valid(result.mixture)
    assert_close(result.mixture.locations[1], [0.1, 0.9], 1e-13)
    assert result.residual[0] < abs(jm.recover(moments[0, :4]).mixture.moments(6) - moments[0]).max()


@quiet
@both_methods
@pytest.mark.parametrize("noise", [None, 1e-6])
def test_impossible_moments_give_a_valid_mixture_and_say_so(method, noise):
    gauss = np.array([1, 0, 1, 0, 3, 0, 15, 0.0])
    cases = [
        (moments_of([0.5], [1], 8) - 0.1 * np.eye(8)[2], ANYWHERE),  # A negative variance.
        (gauss - 2.5 * np.eye(8)[4], ANYWHERE),  # A kurtosis below one.
        (moments_of([0.5], [1], 8) - np.eye(8)[6], ANYWHERE),  # The fault lies past the rank.
        (gauss, (0, np.inf)),
        (gauss, (-np.inf, 1)),
        (gauss, (-2, 2)),
        (moments_of([0.2, 1.05], [0.5, 0.5], 8), (0, 1)),
        (moments_of([5.0], [1], 8), (-2, -1)),
    ]
    for moments, support in cases:
        result = jm.recover(moments, noise=noise, support=support, method=method)
        assert result.status == jm.Status.INCONSISTENT
        assert_valid(result.mixture, support=support)
        assert_close(
            result.residual, abs(moments_of(result.mixture.locations, result.mixture.weights, 8) - moments).max(), 1e-12
        )


@quiet
@pytest.mark.parametrize("unit", [1e-15, 1, 1e15])
def test_the_verdict_does_not_depend_on_the_unit(unit):
    moments = moments_of(unit * np.array([[0.2, 1.001], [0.2, 0.999]]), [0.5, 0.5], 4)
    assert jm.recover(moments, support=(0, unit)).status.tolist() == [jm.Status.INCONSISTENT, jm.Status.OK]


@quiet
def test_skew_without_variance_is_impossible():
    assert jm.recover([1, 0.5, 0.25, 0.9]).status == jm.Status.INCONSISTENT


@quiet
def test_a_node_pushed_outside_leaves_the_lower_moments_alone():
    moments = moments_of([0.2, 1.05], [0.5, 0.5], 4)
    mixture = jm.recover(moments, support=(0, 1)).mixture
    assert_close(mixture.locations[1], 1, 1e-15)
    assert_close(mixture.moments(2), moments[:3], 1e-14)


@quiet
@both_methods
@pytest.mark.parametrize("k", [2, 5, 12])
def test_awkward_input_within_its_noise_is_never_inconsistent(method, k):
    """Errors of the full stated size, with random signs, on mixtures at the edge of the moment space."""
    x, w = awkward_mixtures(k, 3000, k)
    rng = np.random.default_rng(k)
    noise = 10 ** rng.uniform(-16, -2, (3000, 1)) * rng.integers(2, size=(3000, 1))
    moments = moments_of(x, w, 2 * k) + noise * rng.integers(-1, 2, (3000, 2 * k))
    for support in [(0, 1), (0, np.inf), ANYWHERE]:
        result = jm.recover(moments, noise=noise, support=support, method=method)
        assert (result.status != jm.Status.INCONSISTENT).all()
        if method == "auto":
            assert_ok_results_match(result, moments, noise, min_ok_fraction=0.99 if k <= 8 else 0.95)
        else:
            assert not result.status.any()
        assert_valid(result.mixture, moments[:, 0], support)
        scaled = w * moments[:, :1]
        # The exponent of Fan and Li's Lemma 8.
        assert (distance(result, x, scaled) < 2 * (noise[:, 0] + 1e-15) ** (1 / (2 * k - 1))).all()


@pytest.mark.parametrize("k", [2, 5, 12])
def test_awkward_exact_input_is_reproduced(k):
    x, w = awkward_mixtures(k, 3000, k)
    result = jm.recover(moments_of(x, w, 2 * k), support=(0, 1))
    assert_valid(result.mixture, support=(0, 1))
    assert (result.rank <= np.count_nonzero(w, 1)).all()
    assert_close(moments_of(result.mixture.locations, result.mixture.weights, 3), moments_of(x, w, 3), 1e-10)


@pytest.mark.parametrize(("k", "noise", "gain"), [(2, 1e-3, 1.1), (5, 1e-6, 1.1), (12, 1e-3, 0.75), (12, 1e-10, 1.1)])
def test_error_beside_the_baselines(k, noise, gain):
    for clusters in (0, 1):
        x, w, moments = line_baselines.random_problems(1, 3000, k, noise, clusters)
        with np.errstate(all="ignore"):
            printed = np.nanmean(area_between(*line_baselines.prony(moments, noise), x, w))
        wheeler = area_between(*line_baselines.wheeler(moments), x, w).mean()
        bounds = np.full((3000, 1), noise)
        auto, prony = (
            distance(jm.recover(moments, noise=bounds, support=(0, 1), method=m), x, w).mean() for m in METHODS
        )
        assert auto < (1.25 if clusters else gain) * min(printed, wheeler)
        assert clusters or prony < min(1.1 * printed, 1.5 * wheeler)


@quiet
@pytest.mark.parametrize(("k", "min_ok_fraction"), [(2, 0.999), (5, 0.99), (12, 0.95)])
@pytest.mark.parametrize("noise", [1e-2, 1e-5, 1e-9, 1e-13, 0.0])
def test_ok_result_matches_moments_within_ten_bounds(k, min_ok_fraction, noise):
    moments = line_baselines.random_problems(2, 3000, k, noise)[2]
    result = jm.recover(moments, noise=np.full((3000, 1), noise), support=(0, 1))
    assert_ok_results_match(result, moments, noise, min_ok_fraction)


@quiet
@pytest.mark.parametrize("support", [(0, 10), ANYWHERE])
@pytest.mark.parametrize("noise", [1e-3, 1e-7])
def test_moments_of_very_different_sizes_are_matched(support, noise):
    locations, weights, _ = line_baselines.random_problems(3, 3000, 5, 0)
    errors = np.random.default_rng(3).uniform(-noise, noise, (3000, 10)) * (np.arange(10) > 0)
    moments = moments_of(10 * locations, weights, 10) + errors
    result = jm.recover(moments, noise=np.full((3000, 1), noise), support=support)
    assert_ok_results_match(result, moments, noise, min_ok_fraction=0.95)


@quiet
def test_mass_within_noise_of_zero_does_not_hide_large_moments():
    result = jm.recover(moments_of([9.0], [5e-4], 8), noise=1e-3, support=ANYWHERE)
    assert result.status == jm.Status.NOT_CONVERGED


@pytest.mark.parametrize("noise", [1e-5, None])
def test_surplus_moments_resolve_atoms_that_the_first_2k_hide(noise):
    locations, weights = np.array([0.8, 0.88, 0.96]), np.array([1.0, 0.7, 0.2])
    if noise is None:
        locations = 0.96 - (0.96 - locations) / 300
    moments = moments_of(locations, weights, 40) + np.random.default_rng(0).uniform(-1, 1, 40) * (noise or 0) * (
        np.arange(40) > 0
    )
    leading, result = (jm.recover(moments[:count], 3, noise=noise, support=(0, 1)) for count in (6, 40))
    assert (leading.rank, result.rank) == (2, 3)
    assert result.residual < 2 * (noise or 1e-14)
    assert_close(result.mixture.locations - 0.96, locations - 0.96, 0.05)


def test_surplus_moments_give_the_least_squares_fit():
    truth, noise = np.array([0.35, 0.8, 0.4]), 1e-4
    moments = moments_of(truth[:2], [0.4, 0.6], 11) + np.random.default_rng(1).uniform(-noise, noise, 11) * (
        np.arange(11) > 0
    )
    expected = scipy.optimize.least_squares(
        lambda p: (moments_of(p[:2], [p[2], 1 - p[2]], 11) - moments) / noise, truth, xtol=1e-14
    ).x
    result = jm.recover(np.tile(moments, (3000, 1)), 2, noise=np.full((3000, 1), noise), support=(0, 1))
    np.testing.assert_allclose(np.r_[result.mixture.locations[0], result.mixture.weights[0, 0]], expected, atol=1e-6)


def test_rank_counts_the_highest_moments():
    """The reference is the number of singular values of the Hankel matrix that the noise cannot explain."""
    noise = 1e-6
    moments = line_baselines.random_problems(4, 3000, 12, noise)[2]
    singular_values = np.linalg.svd(np.lib.stride_tricks.sliding_window_view(moments[:, :23], 12, 1), compute_uv=False)
    result = jm.recover(moments, noise=np.full((3000, 1), noise), support=(0, 1))
    assert (result.rank >= (singular_values > 13 * noise).sum(1)).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_rounding_creates_no_distant_atom(sign):
    """In tight clusters with faint neighbors, rounding can put a node on the boundary and push the next far away."""
    rng = np.random.default_rng(11)
    offsets = 10 ** rng.uniform(-10, 0, (200_000, 6)) * rng.choice([-1, 1], (200_000, 6))
    locations, weights = (rng.random((200_000, 1)) + offsets).clip(0, 1), 10 ** rng.uniform(-13, 0, (200_000, 6))
    moments = moments_of(sign * locations, weights / weights.sum(1, keepdims=True), 12)
    support = (0, np.inf) if sign > 0 else (-np.inf, 0)
    result = jm.recover(moments, support=support)
    assert_valid(result.mixture, support=support)
    assert result.residual.max() < 1e-10
    assert_same(result.rank, np.count_nonzero(result.mixture.weights, 1))


def test_prony_is_the_printed_algorithm_where_that_is_stable():
    x = np.random.default_rng(0).uniform([0, 0.4, 0.8], [0.2, 0.6, 1], (50, 3))
    moments = moments_of(x, np.full(3, 1 / 3), 6) + 1e-6 * np.array([0, 1, -1, 1, 1, -1])
    ours = jm.recover(moments, noise=1e-6, support=(0, 1), method="prony").mixture
    locations, weights = line_baselines.prony(moments, 1e-6)
    assert_close(ours.locations, locations, 1e-6)  # The jitter of line 4.
    assert_close(ours.weights, weights, 1e-5)


@both_methods
@pytest.mark.parametrize("noise", [None, np.full((3000, 1), 1e-6)], ids=["exact", "noisy"])
def test_bad_rows_spoil_nothing_else(method, noise):
    moments = line_baselines.random_problems(0, 3000, 5, 0)[2]
    spoilt = moments.copy()
    spoilt[[3, 130, 2999], [2, 7, 0]] = np.nan, np.inf, -1
    clean = jm.recover(moments, noise=noise, support=(0, 1), method=method)
    with pytest.warns(jm.StatusWarning, match="3 of 3000 problems: INVALID_INPUT") as caught:
        result = jm.recover(spoilt, noise=noise, support=(0, 1), method=method)
    assert [warning.filename for warning in caught] == [__file__]
    bad = np.asarray(result.status == jm.Status.INVALID_INPUT)
    assert np.flatnonzero(bad).tolist() == [3, 130, 2999]
    assert np.isnan([result.mixture.locations[bad], result.mixture.weights[bad]]).all()
    assert_same(*([r.mixture.locations[~bad], r.mixture.weights[~bad], r.residual[~bad]] for r in (result, clean)))


@quiet
def test_noise_and_support_vary_over_the_batch():
    moments = moments_of([0.3, 0.8], [0.5, 0.5], 4)
    noise, high = np.array([1e-9, -1, np.nan])[:, None, None], np.array([1, 0.5, -1])
    status = jm.recover(moments[None, None], noise=noise, support=(0, high)).status
    assert status.tolist() == [[0, 1, 3], [3, 3, 3], [3, 3, 3]]


def test_empty_batch():
    result = jm.recover(np.zeros((3, 0, 8)), noise=1e-3)
    assert (result.mixture.locations.shape, result.status.shape) == ((3, 0, 4), (3, 0))


@pytest.mark.parametrize(("k", "noise"), [(3, None), (3, 1e-5), (20, None)])
@both_methods
def test_float32(method, k, noise):
    x, w = awkward_mixtures(0, 1000, 3)
    result = jm.recover(moments_of(x, w, 2 * k).astype(np.float32), noise=noise, support=(0, 1), method=method)
    assert result.mixture.locations.dtype == result.residual.dtype == np.float32
    assert_valid(result.mixture, support=(0, 1))
    assert distance(result, x, w).mean() < (3e-3 if noise else 1e-3)


def test_the_largest_k():
    many, few = scipy.special.roots_legendre(40), scipy.special.roots_legendre(7)
    result = jm.recover([moments_of(*many, 64), moments_of(*few, 64)])
    rank = int(result.rank[0])
    assert rank >= 18
    assert_close(result.mixture.locations[0, :rank], scipy.special.roots_legendre(rank)[0], 2e-2)
    assert_close(result.mixture.locations[1], np.pad(few[0], (0, 25), "edge"), 1e-10)
    assert_close(result.mixture.weights[1], np.pad(few[1], (0, 25)), 1e-10)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"moments": np.ones(66)}, "`k` must be at most 32"),
        ({"k": 10**9}, "`k` must be at most 32"),
        ({"moments": np.ones(129), "k": 2}, "from 2 to 128 moments"),
        ({"moments": 1.0}, "from 2 to 128 moments"),
        ({"moments": [[1, 2], [1]]}, "rectangular"),
        ({"moments": ["1", "2"]}, "must hold numbers"),
        ({"moments": [1, 2j]}, "must be real"),
        ({"moments": np.ma.masked_equal([1, 0], 0)}, "masked"),
        ({"k": 3}, "needs 6 `moments`"),
        ({"k": 0}, "at least 1"),
        ({"k": 2.0}, "Python integer"),
        ({"noise": np.ones(4)}, r"noise\[None\]"),
        ({"noise": np.ones((3, 1))}, "must broadcast"),
        ({"noise": -1}, "not be negative"),
        ({"support": (1, 0)}, "low < high"),
        ({"support": 1}, "a pair"),
        ({"support": (0, None)}, "numpy.inf"),
        ({"method": "gauss"}, "'auto' or 'prony'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        jm.recover(**{"moments": np.ones((4, 4)), **arguments})
