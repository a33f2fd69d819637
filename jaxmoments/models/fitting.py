"""Fit a mixture to raw data, or gather the moments to do so later."""

import dataclasses
from typing import Any, Literal

import numpy as np
from jaxtyping import PRNGKeyArray

from .._core.arguments import key_or_default, one_of, whole_number
from .._core.mixture import Mixture
from .._core.precision import is_direct, public
from ..recovery.arguments import METHODS
from ..recovery.line.entry import MAX_SPIKES
from .columns import get_column_names
from .family import Family
from .line import lattice, moments, refinement
from .model import check_family, check_support, matched
from .result import Fit
from .summary import Summary, check_same_family
from .table import Table

# Where each k needs its own fit, `k="auto"` stops after this many in a row that are no better.
_PATIENCE = 2


@public
def fit(
    data: Any,
    family: Family,
    k: int | Literal["auto"],
    *,
    counts: Any = None,
    method: Literal["auto", "prony"] = "auto",
    refine: bool = True,
    init: Mixture | None = None,
    key: PRNGKeyArray | None = None,
    max_k: int = 8,
) -> Fit:
    """The mixture of k distributions from `family` that best explains the data. It needs no starting point.

    It recovers spikes from unbiased moments, as in section 6 of Fan and Li (2023), and climbs from them to the highest
    maximum of the likelihood that adding, splitting and merging spikes leads to. With array data it runs under `jit`
    and `vmap`, and has implicit derivatives.

    Args:
        data: a row for each observation, or a `Summary`, which gives the moment estimate. The result keeps the column
            names of a data frame.
        family: such as `Binomial(trials)`, `Poisson()`, `Gaussian()` or `Topics()`.
        k: the number of spikes, at most 32, or `"auto"` to choose it by BIC, on the host.
        counts: how often each row occurred. The result is that of the expanded data.
        method: how spikes are recovered from the moments. `"prony"` with `refine=False` is the paper's estimator.
        refine: whether to maximise the likelihood, or stop at the moment estimate.
        init: k spikes to climb from, in place of the search.
        key: for the random choices of the search in more than one dimension.
        max_k: the largest k that `"auto"` tries.

    >>> import jaxmoments as jm
    >>> days = [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]  # With 0 to 9 death notices (Hasselblad, 1969).
    >>> fit(range(10), jm.Poisson(), 2, counts=days).mixture.locations.round(4).tolist()
    [1.2561, 2.6634]
    """
    check_family(family)
    one_of(method, "method", METHODS)
    is_auto = isinstance(k, str) and one_of(k, "k", ("auto",)) == "auto"
    size = whole_number(max_k if is_auto else k, "max_k" if is_auto else "k", least=1, most=MAX_SPIKES)
    if isinstance(data, Summary):
        if is_auto or counts is not None or init is not None:
            raise ValueError('A `Summary` has no likelihood or rows, so it takes no `k="auto"`, `init` or `counts`.')
        return _fit_summary(data, family, size, method)
    if init is not None and (is_auto or not refine):
        raise ValueError('`init` starts one climb, so it goes with neither `k="auto"` nor `refine=False`.')
    table, key = family.read(data, counts), key_or_default(key)
    _check_row_count(table, family, 1 if is_auto else size, is_weighted=counts is not None)
    if is_auto:
        result = _choose(family, table, size, method, refine, key)
    else:
        result = _fit(family, table, size, method, refine, _check_init(init, family, table, size), key)
    result = dataclasses.replace(result, column_names=get_column_names(data))
    # A family with no bounds may have any number of dimensions, so one column of data is d = 1.
    is_column = table.on_line and np.ndim(data) == 2 and np.isinf(family.support).all()
    return result.in_column() if is_column else result


@public
def summarize(data: Any, family: Family, k: int, *, counts: Any = None) -> Summary:
    """The moments that up to k spikes need, from one pass. Summaries merge with `+`, and `fit` takes one as its data.

    Args:
        data: a number for each observation. A NumPy memmap is read in blocks.
        family: a family on the line.
        k: the most spikes that will be fitted.
        counts: how often each row occurred.

    >>> import jaxmoments as jm
    >>> total = sum(summarize(chunk, jm.Poisson(), 1) for chunk in ([0, 1], [2, 5]))
    >>> total.moments.round(6).tolist(), float(total.n)
    ([1.0, 2.0], 4.0)
    """
    k = whole_number(k, "k", least=1, most=MAX_SPIKES)
    return check_family(family).summarize(family.read(data, counts), k)


def _fit(family: Family, table: Table, k: int, method: str, refine: bool, init: Any, key: PRNGKeyArray) -> Fit:
    # Under a transform, only trials that are a Python number are sure to be known.
    is_known = is_direct() or isinstance(family.highest_moment(), int)
    if is_known and table.on_line and k > family.most_spikes(table):
        raise _too_few_trials(k)
    if refine:
        estimate = family.maximum_likelihood(table, k, method, init, key)
    else:
        estimate = family.moment_estimate(table, k, method, key)
    return Fit.of(estimate, family, table.n, family.parameter_count(estimate.mixture), method, bool(refine))


def _fit_summary(summary: Summary, family: Family, k: int, method: str) -> Fit:
    check_same_family(summary.family, family)
    if summary.n.ndim:
        raise ValueError(f"`data` must be one summary, not a batch of {summary.n.shape}. Use `jax.vmap`.")
    if k > summary.k:
        raise ValueError(f"This summary holds the moments for k={summary.k}. Summarize again for k={k}.")
    if is_direct() and summary.products[2 * k - 1, 0, 0] == 0:
        raise _too_few_trials(k)
    estimate = moments.from_summary(family, summary, k, method)
    return Fit.of(estimate, family, summary.n, family.parameter_count(estimate.mixture), method, False)


def _choose(family: Family, table: Table, most: int, method: str, refine: bool, key: PRNGKeyArray) -> Fit:
    """The fit with the lowest BIC."""
    if not is_direct():
        raise ValueError('`k="auto"` runs on the host, because k sets the shapes. Under a transform, give `k`.')
    # No model has more parameters than observations, where a spike on each would win.
    most = int(max(1, min(most, family.most_spikes(table), table.n // 2)))

    values = lattice.distinct_values(table) if table.on_line and family.estimates_sigma else None

    def criterion(bic: Any, mixture: Mixture, sigma: Any) -> float:
        bic = (
            float(bic)
            if values is None
            else lattice.criterion(values, float(table.n), float(bic), mixture, float(sigma))
        )
        return np.inf if np.isnan(bic) else bic

    def judged(fit: Fit) -> float:
        return criterion(fit.bic, fit.mixture, getattr(fit.family, "sigma", None))

    if table.on_line and refine and family.most_spikes(table):
        rungs = refinement.scan(family, table, most, method)
        bics = np.array([criterion(*rung) for rung in rungs])
        best = _fit(family, table, int(bics.argmin()) + 1, method, refine, rungs[bics.argmin()][1], key)
        bics[best.k - 1] = judged(best)
        return dataclasses.replace(best, bics=bics)
    fits, scores = [], []
    while len(fits) < most and (not fits or len(fits) - np.argmin(scores) <= _PATIENCE):
        fits.append(_fit(family, table, len(fits) + 1, method, refine, None, key))
        scores.append(judged(fits[-1]))
    return dataclasses.replace(fits[np.argmin(scores)], bics=np.array(scores))


def _check_row_count(table: Table, family: Family, k: int, *, is_weighted: bool) -> None:
    """Raise for a matrix that looks transposed: it has more columns than rows, and too few rows for `k` components."""
    shape = getattr(table.values, "shape", ())
    if len(shape) != 2 or (is_weighted and not is_direct()):
        return
    row_count, min_row_count = int(table.n) if is_weighted else shape[0], max(k, 1 + family.estimates_sigma)
    if row_count < min(min_row_count, shape[1]):
        raise ValueError(
            f"`data` has shape {shape}, which is n={row_count} observations of {shape[1]} values each, and k={k} needs "
            f"n >= {min_row_count}. A row is one observation: transpose or flatten `data`, or lower `k`."
        )


def _check_init(init: Any, family: Family, table: Table, k: int) -> Mixture | None:
    if init is None:
        return None
    init = matched(init, table.on_line, table.dtype, "init")
    if len(init.weights) != k:
        raise ValueError(f"`init` must have k={k} spikes, not {len(init.weights)}.")
    check_support(init, family, "init")
    return init


def _too_few_trials(k: int) -> ValueError:
    return ValueError(f"k={k} needs a row with at least 2k - 1 = {2 * k - 1} trials, and there is none. Lower `k`.")
