"""A fitted mixture beside the data that it was fitted to."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy import stats

from .._core.display import as_text
from .._core.precision import as_real
from ..models import Binomial, Fit, Poisson
from ..models.columns import select_columns
from ..models.topics import Topics
from .canvas import DATA, INK, axes, label, one_mixture
from .points import spikes
from .words import topics

_MOST_BINS = 80
# Points on a curve: this many evenly spaced, and as many again where the data are.
_CURVE_POINTS = 256
# The view leaves out values that lie this many times the span of the central 98% beyond it.
_FENCE = 2
# Beyond this many different numbers of trials, evenly spaced quantiles stand for them. Each costs a CDF for every bar.
_MOST_TRIALS = 1000


def mixture(fit: Fit, data: Any, *, counts: Any = None, bins: Any = "auto", ax: Axes | None = None) -> Axes:
    """A fit over its data: a density over a histogram, or whichever of `counts`, `spikes` and `topics` suits it.

    Args:
        fit: the result of `jm.fit`.
        data: the observations.
        counts: how often each was seen.
        bins: the histogram's number of bins, or their edges.
        ax: where to draw.
    """
    locations, _ = one_mixture(fit, "fit")
    if not isinstance(fit, Fit):
        raise ValueError("`fit` must come from `jm.fit`. Draw a bare mixture with `plot.spikes`.")
    if isinstance(fit.family, (Binomial, Poisson)):
        return _frequencies(fit, data, counts, ax)
    if isinstance(fit.family, Topics):
        return topics(fit, ax=ax)
    # With no spread there is no density to draw.
    if locations[0].size > 1 or getattr(fit.family, "sigma", None) == 0:
        return spikes(fit, data=data, ax=ax)
    given, repeats = _observations(select_columns(data, fit.column_names), counts)
    values, seen = _tallied(given, repeats)
    edges = _edges(values, seen) if isinstance(bins, str) and bins == "auto" else np.histogram_bin_edges(given, bins)
    heights = np.histogram(values, edges, weights=seen)[0]
    ax = axes(ax)
    name = _data_label(seen.sum() - heights.sum(), seen.sum())
    ax.stairs(heights / seen.sum() / np.diff(edges), edges, fill=True, color=DATA, label=name)

    crowded = _quantiles(values, seen, np.linspace(0, 1, _CURVE_POINTS)).clip(edges[0], edges[-1])
    grid = np.sort(np.concatenate([np.linspace(edges[0], edges[-1], _CURVE_POINTS), crowded]))
    rows = grid.reshape(-1, *locations.shape[1:])
    density = np.exp(np.asarray(fit.log_density(rows)))
    _components(ax, fit, grid, density[:, None] * np.asarray(fit.posterior(rows)))
    ax.plot(grid, density, color=INK, label="fit")
    return label(ax, "value", "density")


def counts(fit: Fit, data: Any, *, counts: Any = None, ax: Axes | None = None) -> Axes:
    """Observed against expected frequencies, for a `Binomial` or `Poisson` fit. A wide range of values is binned.

    Args:
        fit: the result of `jm.fit`.
        data: the observations.
        counts: how often each was seen.
        ax: where to draw.

    >>> import jaxmoments as jm
    >>> days = [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]
    >>> jm.plot.counts(jm.fit(range(10), jm.Poisson(), 2, counts=days), range(10), counts=days).get_ylabel()
    'frequency'
    """
    return _frequencies(fit, data, counts, ax)


def _frequencies(fit: Fit, data: Any, counts: Any, ax: Axes | None) -> Axes:
    locations, weights = one_mixture(fit, "fit")
    family = getattr(fit, "family", None)
    if not isinstance(family, (Binomial, Poisson)):
        raise ValueError("`fit` must be of a `Binomial` or `Poisson` family. Draw others with `plot.mixture`.")
    given, repeats = _observations(select_columns(data, fit.column_names), counts)
    values, seen = _tallied(given, repeats)
    low, high = _view(values, seen)
    width = np.ceil((high - low + 1) / _MOST_BINS)
    edges = np.arange(low, high + width + 1, width) - 0.5
    if isinstance(family, Binomial):
        if np.shape(family.trials) not in ((), given.shape):
            raise ValueError(f"`data` must have a row for each of the fit's {len(family.trials)} `trials`.")
        trials, rows = _tallied(np.broadcast_to(family.trials, given.shape), repeats)
        if len(trials) > _MOST_TRIALS:
            trials = _quantiles(trials, rows, (np.arange(_MOST_TRIALS) + 0.5) / _MOST_TRIALS)
            rows = np.full(_MOST_TRIALS, seen.sum() / _MOST_TRIALS)
        below = rows @ stats.binom.cdf(edges[:, None, None], trials[:, None], locations)
    else:
        below = seen.sum() * stats.poisson.cdf(edges[:, None], locations)
    expected, observed = np.diff(below, axis=0) * weights, np.histogram(values, edges, weights=seen)[0]

    ax, centres = axes(ax), edges[:-1] + width / 2
    ax.bar(centres, observed, 0.85 * width, color=DATA, label=_data_label(seen.sum() - observed.sum(), seen.sum()))
    _components(ax, fit, centres, expected)
    ax.plot(centres, expected.sum(1), "o-", color=INK, markersize=4, linewidth=1, label="expected")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    name = "successes" if isinstance(family, Binomial) else "count"
    return label(ax, name, "frequency" if width == 1 else f"frequency in bins of {width:,.0f}")


def _components(ax: Axes, fit: Fit, grid: np.ndarray, curves: np.ndarray) -> None:
    for index, (location, weight) in enumerate(zip(*one_mixture(fit, "fit"), strict=True)):
        name = f"{weight:.1%} at {as_text(location.item())}"
        ax.plot(grid, curves[:, index], color=f"C{index}", linewidth=1, label=name)
        ax.fill_between(grid, curves[:, index], color=f"C{index}", alpha=0.18, linewidth=0)


def _data_label(hidden: float, total: float) -> str:
    return f"observed ({hidden:,.6g} out of view)" if hidden > 1e-9 * total else "observed"


def _observations(data: Any, counts: Any) -> tuple[np.ndarray, np.ndarray]:
    values = np.asarray(as_real(data, "data"), float).ravel()
    seen = np.ones_like(values) if counts is None else np.asarray(as_real(counts, "counts"), float)
    if seen.shape != values.shape or not (seen >= 0).all():
        raise ValueError(f"`counts` must be {len(values)} numbers that are not negative, one for each observation.")
    if not seen.any() or not np.isfinite(values).all():
        raise ValueError("`data` must hold at least one observation, and only finite ones.")
    return values, seen


def _tallied(values: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values that were seen, in order, and how often. The functions below take these."""
    distinct, places = np.unique(values[seen > 0], return_inverse=True)
    return distinct, np.bincount(places, seen[seen > 0])


def _quantiles(values: np.ndarray, seen: np.ndarray, levels: Any) -> np.ndarray:
    totals = np.cumsum(seen)
    return values[np.searchsorted(totals, np.multiply(levels, totals[-1]))]


def _view(values: np.ndarray, seen: np.ndarray) -> tuple[float, float]:
    """The range of the values, without those so far out that the rest would shrink to a line."""
    low, high = _quantiles(values, seen, [0.01, 0.99])
    reach = _FENCE * (high - low) or np.inf
    shown = values[(values >= low - reach) & (values <= high + reach)]
    return shown.min(), shown.max()


def _edges(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """About 3 ∛n bins. For rounded data each spans as many possible values, or the bars would form a comb."""
    low, high = _view(values, seen)
    if low == high:
        return low + np.array([-0.5, 0.5])
    step = np.diff(values).min()
    width = step * np.ceil((high - low) / min(3 * seen.sum() ** (1 / 3), _MOST_BINS) / step)
    return low - step / 2 + width * np.arange((high - low + step / 2) // width + 2)
