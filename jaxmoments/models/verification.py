"""Check that data are those of a fit. A fit keeps no copy of them, so its results are recomputed and compared."""

from typing import Any

import jax
import numpy as np

from .._core.mixture import Mixture
from .estimate import Estimate
from .family import Family
from .line import moments
from .model import compute_log_likelihood
from .table import ROUNDINGS, Table


def check_same_data(table: Table, fitted: Estimate, n: Any, given: Family, method: str) -> None:
    """Raise `ValueError` unless `table` holds the observations that `fitted` came from, in any order.

    Args:
        table: the data to check.
        fitted: the estimate, with its mixture in the rank and dtype of `table`.
        n: the number of observations that were fitted.
        given: the family as it was given to `fit`.
        method: as given to `fit`.
    """
    epsilon = max(float(np.finfo(dtype).eps) for dtype in (table.dtype, np.asarray(fitted.log_likelihood).dtype))
    if not np.isclose(table.n, n, rtol=ROUNDINGS * epsilon, atol=0):
        raise _make_error(f"they hold {float(table.n):,.0f} observations, and the fit had {float(n):,.0f}")
    expected = float(fitted.log_likelihood)
    # A fit to a `Summary` has no likelihood.
    if not np.isnan(expected):
        actual = _evaluate_log_likelihood(table, fitted, 1)
        if actual != expected and not abs(actual - expected) <= _compute_tolerance(table, fitted, actual, epsilon):
            raise _make_error(f"their log-likelihood is {actual:.10g}, and the fit's is {expected:.10g}")
    if not np.isfinite(expected):
        actual_mixture = _estimate_mixture(table, fitted, given, method)
        if not _is_same_mixture(actual_mixture, fitted, epsilon):
            raise _make_error(f"they give {actual_mixture!r}, and the fit has {fitted.mixture!r}")


def _evaluate_log_likelihood(table: Table, fitted: Estimate, factor: float) -> float:
    """Return the log-likelihood of `table` as a fit reports it, with the locations multiplied by `factor`."""
    locations = factor * np.asarray(fitted.mixture.locations)
    if fitted.family.support[0] == 0 and not table.on_line:  # A fit of topics floors their probabilities.
        locations = np.maximum(locations, np.finfo(locations.dtype).tiny)
    return float(compute_log_likelihood(Mixture(locations, fitted.mixture.weights), fitted.family, table))


def _compute_tolerance(table: Table, fitted: Estimate, log_likelihood: float, epsilon: float) -> float:
    """Return the change in `log_likelihood` that rounding explains: that of its sum, and that of the locations."""
    sensitivity = abs(_evaluate_log_likelihood(table, fitted, 1 - ROUNDINGS * epsilon) - log_likelihood)
    return epsilon**0.5 * (abs(float(fitted.log_likelihood)) + float(table.n)) + sensitivity


def _estimate_mixture(table: Table, fitted: Estimate, given: Family, method: str) -> Mixture:
    """Return the estimate from `table` that corresponds to a fit without a finite log-likelihood."""
    if table.on_line and fitted.log_likelihood != np.inf:
        return moments.from_table(given, table, len(fitted.mixture.weights), method).mixture
    # The components have no spread, so their weights are the frequencies of the rows.
    frequencies = np.asarray(table.frequencies) @ np.asarray(fitted.family.posteriors(table, fitted.mixture))
    return Mixture(fitted.mixture.locations, frequencies / frequencies.sum())


def _is_same_mixture(actual: Mixture, fitted: Estimate, epsilon: float) -> bool:
    """Return whether `actual` differs from the fit by far less than other data would make it."""
    leaves = (map(np.ravel, jax.tree.leaves(tree)) for tree in (actual, fitted.mixture, fitted.standard_errors))
    return all(
        (abs(first - second) <= epsilon**0.5 * abs(second) + epsilon**0.25 * np.nan_to_num(error)).all()
        for first, second, error in zip(*leaves, strict=True)
    )


def _make_error(evidence: str) -> ValueError:
    return ValueError(
        f"`data` and `counts` are not those of this fit: {evidence}. Pass the `data` and `counts` that `fit` was given."
    )
