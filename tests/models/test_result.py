"""The methods of a fit that take data."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special

import jaxmoments as jm
from jaxmoments.models import result as result_module

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(300, 4)) + 4 * np.eye(4)[RNG.integers(3, size=300)]
DOCUMENTS = RNG.multinomial(6, np.array([[0.6, 0.3, 0.1, 0], [0, 0.1, 0.3, 0.6]])[np.arange(300) % 2])
EVENTS = RNG.poisson(RNG.choice([2, 9], 300))
CASES = {
    "binomial": (np.minimum(EVENTS, 12), jm.Binomial(12), 2),
    "poisson": (EVENTS, jm.Poisson(), 2),
    "univariate": (POINTS[:, 0], jm.Gaussian(), 2),
    "large offset": (1e12 + POINTS[:, 0], jm.Gaussian(), 2),
    "degenerate": (np.minimum(EVENTS // 5, 1.0), jm.Gaussian(), 2),
    "multivariate": (POINTS, jm.Gaussian(), 3),
    "constant column": (POINTS * [1, 1, 1, 0] + 0.7, jm.Gaussian(), 3),
    "degenerate multivariate": (np.eye(4)[EVENTS % 3], jm.Gaussian(), 3),
    "topics": (DOCUMENTS, jm.Topics(), 2),
}


class DataAcceptedError(Exception):
    """`bootstrap` has checked its data, and would start to fit."""


@pytest.fixture
def _stop_before_refit(monkeypatch):
    def raise_accepted(*_):
        raise DataAcceptedError

    monkeypatch.setattr(result_module, "refit_resamples", raise_accepted)


@pytest.mark.usefixtures("_stop_before_refit")
@pytest.mark.parametrize(
    ("name", "source"),
    [*((name, "rows") for name in CASES), ("poisson", "moments"), ("poisson", "summary"), ("univariate", "summary")],
)
def test_bootstrap_accepts_only_fitted_data(name, source):
    data, family, k = CASES[name]
    summary = source == "summary" and sum(jm.summarize(part, family, k) for part in np.split(data, 2))
    fit = jm.fit(summary or data, family, k, refine=source == "rows")
    distinct, counts = np.unique(data, axis=0, return_counts=True)
    for same, same_counts in ((data[::-1], None), (distinct, counts)):
        with pytest.raises(DataAcceptedError):
            fit.bootstrap(KEY, same, counts=same_counts)
    resample = data[np.random.default_rng(1).integers(300, size=300)]
    for other, other_counts in ((data[1:], None), (distinct, 2 * counts), (resample, None)):
        with pytest.raises(ValueError, match="`data` and `counts` are not those of this fit"):
            fit.bootstrap(KEY, other, counts=other_counts)


def test_bootstrap_of_moment_estimate_keeps_component_order():
    fit = jm.fit(DOCUMENTS, jm.Topics(), 2, refine=False)
    resamples = fit.bootstrap(KEY, scipy.sparse.csr_array(DOCUMENTS), 12).mixture
    assert 0 < (resamples.weights[:, 0] > 0.5).sum() < 12
    assert abs(resamples.locations - np.asarray(fit.mixture.locations)[None]).max() < 0.15


@pytest.mark.parametrize(
    ("name", "rows"), [("degenerate", [-3.0, 0.4, 0.6, 1.0]), ("degenerate multivariate", POINTS[:9])]
)
def test_posterior_after_degenerate_fit_is_limit_of_small_sigma(name, rows):
    fit = jm.fit(*CASES[name])
    squares = ((np.asarray(rows)[:, None] - np.asarray(fit.mixture.locations)) ** 2).reshape(len(rows), fit.k, -1)
    np.testing.assert_allclose(fit.posterior(rows), scipy.special.softmax(-1e9 * squares.sum(2), 1))


def test_posterior_of_impossible_count_uses_nearest_active_components():
    fit = jm.fit(*CASES["binomial"])
    extremes = dataclasses.replace(fit, mixture=jm.Mixture([0.0, 0.4, 1.0], [0.3, 0.0, 0.7]))
    np.testing.assert_allclose(extremes.posterior([5, 6, 7]), [[1, 0, 0], [0.3, 0, 0.7], [0, 0, 1]])
    assert jm.fit([0, 0, 0], jm.Poisson(), 2).posterior([3]).tolist() == [[1, 0]]


@pytest.mark.usefixtures("_stop_before_refit")
@pytest.mark.parametrize("name", ["multivariate", "topics"])
def test_methods_match_columns_by_name(name):
    data, family, k = CASES[name]
    frame = pd.DataFrame(data, columns=list("abcd"))
    fit, reordered = jm.fit(frame, family, k), frame[list("cadb")].assign(label="text")
    for method in (fit.posterior, fit.log_density):
        np.testing.assert_array_equal(method(reordered), method(data))
        np.testing.assert_array_equal(method(pd.DataFrame(data)), method(data))
        with pytest.raises(ValueError, match=r"lacks the fit's columns \['b', 'd'\]"):
            method(frame.rename(columns={"b": "B", "d": "D"}))
        with pytest.raises(ValueError, match=r"\['a'\] are not unique"):
            method(frame[list("abcda")])
    with pytest.raises(DataAcceptedError):
        fit.bootstrap(KEY, reordered)
