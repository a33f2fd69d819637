"""The fits here are written down, not computed: a figure needs only a mixture and its family."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxmoments as jm
from jaxmoments.models.estimate import Estimate, replaced


def fit_of(family, locations, weights=(0.25, 0.75)):
    mixture = jm.Mixture(locations, weights)
    return jm.Fit.of(Estimate(mixture, family, 0.0, 0, mixture), family, 1.0, 3, "auto", True)


def heights(ax):
    return [bar.get_height() for bar in ax.patches]


def test_the_density_lies_over_a_histogram_that_an_outlier_does_not_squash(ax):
    data = np.append(np.round(np.random.default_rng(0).normal(50, 8, 499)), 1e9)
    jm.plot.mixture(fit_of(jm.Gaussian(sigma=5.0), [40.0, 55.0]), data, ax=ax)
    bars, edges, _ = ax.patches[0].get_data()
    assert bars @ np.diff(edges) == pytest.approx(499 / 500)
    assert set(edges % 1) == {0.5}
    grid, density = ax.lines[-1].get_data()
    np.testing.assert_allclose(density, stats.norm.pdf(grid[:, None], [40, 55], 5) @ [0.25, 0.75])
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 0.25 * stats.norm.pdf(grid, 40, 5), atol=1e-15)
    assert ax.get_legend().get_texts()[0].get_text() == "observed (1 out of view)"


def test_a_fit_with_no_spread_is_drawn_as_spikes(ax):
    fit = fit_of(replaced(jm.Gaussian(), sigma=np.array(0.0)), [1.0, 4.0])
    assert jm.plot.mixture(fit, [1, 4, 4, 4], ax=ax).get_ylabel() == "weight"


def test_expected_counts_add_up_over_unequal_trials(ax):
    trials, counts = np.array([2, 2, 3, 5]), np.array([1, 2, 3, 4])
    jm.plot.counts(fit_of(jm.Binomial(trials), [0.2, 0.7]), [0, 2, 2, 3], counts=counts, ax=ax)
    assert heights(ax) == [1, 0, 5, 4]
    chances = stats.binom.pmf(np.arange(4)[:, None, None], trials[:, None], [0.2, 0.7]) @ [0.25, 0.75]
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), chances @ counts)


def test_a_thousand_quantiles_stand_for_more_numbers_of_trials(ax):
    trials = np.arange(1000, 4000)
    jm.plot.counts(fit_of(jm.Binomial(trials), [0.2, 0.7]), trials // 2, ax=ax)
    centres, expected = ax.lines[-1].get_data()
    edges = centres[::20, None] + np.diff(centres)[0] * np.array([-0.5, 0.5])
    below = stats.binom.cdf(edges[..., None, None], trials[:, None], [0.2, 0.7]).sum(2) @ [0.25, 0.75]
    np.testing.assert_allclose(expected[::20], below[:, 1] - below[:, 0], rtol=1e-3)


def test_a_long_legend_stands_beside_the_data(ax):
    jm.plot.counts(fit_of(jm.Poisson(), np.arange(20.0), np.full(20, 0.05)), np.arange(30), ax=ax)
    assert ax.get_legend().get_window_extent().x0 >= ax.get_window_extent().x1


def test_large_counts_are_binned(ax):
    data = np.random.default_rng(0).poisson([1e6, 1.1e6, 1.1e6, 1.1e6], (500, 4)).ravel()
    jm.plot.mixture(fit_of(jm.Poisson(), [1e6, 1.1e6]), data, ax=ax)
    assert len(ax.patches) <= 80
    assert sum(heights(ax)) == 2000
    assert ax.lines[-1].get_ydata().sum() == pytest.approx(2000, rel=0.01)


@pytest.mark.parametrize(
    ("family", "data", "counts", "message"),
    [
        (jm.Gaussian(sigma=1.0), [1, 2], None, "plot.mixture"),
        (jm.Poisson(), [1, np.nan], None, "finite"),
        (jm.Poisson(), [], None, "at least one"),
        (jm.Poisson(), [1, 2], [1], "`counts`"),
        (jm.Binomial([3, 4, 5]), [1, 2], None, "`trials`"),
    ],
)
def test_bad_input_is_named(family, data, counts, message):
    with pytest.raises(ValueError, match=message):
        jm.plot.counts(fit_of(family, [0.2, 0.7]), data, counts=counts)


def test_plot_matches_columns_by_name(ax):
    fit = dataclasses.replace(fit_of(jm.Gaussian(sigma=1.0), [[0.0, 5.0], [1.0, 6.0]]), column_names=("x", "y"))
    jm.plot.mixture(fit, pd.DataFrame({"y": [5.0, 7.0], "x": [0.0, 2.0]}), ax=ax)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), [[0, 5], [2, 7]])
