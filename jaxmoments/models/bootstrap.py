"""Refit resamples of a table, many at a time."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from .._core.mixture import Mixture
from .estimate import Estimate, in_dtype, replaced
from .family import Family
from .table import Table, tally

# The most counts held at once, and the most resamples. Every batch has the same size, so it is compiled once.
_BATCH_COUNTS, _BATCH_RESAMPLES = 2**22, 256


def refit_resamples(
    key: PRNGKeyArray, family: Family, table: Table, mixture: Mixture, method: str, refine: bool, resamples: int
) -> Estimate:
    """The estimates from multinomial resamples of the rows, stacked."""
    table = tally(table) if table.on_line else table
    counts = np.asarray(table.frequencies, float)
    # The key's own bits would repeat the stream of NumPy's seed of that number, which may have drawn the data.
    generator = np.random.default_rng(np.asarray(jax.random.bits(key, (4,), np.uint32)))
    size = 1 if table.on_host else min(resamples, _BATCH_RESAMPLES, max(1, _BATCH_COUNTS // len(counts)))
    settings = len(mixture.weights), method, refine, None if table.on_line else mixture, key

    def batch() -> Estimate:
        drawn = np.zeros((size, len(counts)), table.dtype)
        drawn[:, counts > 0] = generator.multinomial(round(counts.sum()), counts[counts > 0] / counts.sum(), size)
        if table.on_host:
            return jax.tree.map(lambda leaf: np.asarray(leaf)[None], _refit(drawn[0], family, table, *settings))
        return _refit_batch(drawn, in_dtype(family, table.dtype), table, *settings)

    batches = [batch() for _ in range(0, resamples, size)]
    estimates = jax.tree.map(lambda *parts: np.concatenate(parts)[:resamples], *batches)
    if not (table.on_line or refine):
        estimates = _match_components(estimates, mixture)
    return estimates if family.estimates_sigma else estimates._replace(family=family)


def _match_components(estimates: Estimate, reference: Mixture) -> Estimate:
    """Return a batch of estimates, each with its components in the order that is nearest to `reference`."""
    # An invalid resample has NaN locations, and any order serves for it.
    costs = (cdist(reference.locations, locations, "sqeuclidean") for locations in estimates.mixture.locations)
    orders = np.stack([linear_sum_assignment(np.nan_to_num(cost))[1] for cost in costs])
    mixture, errors = jax.tree.map(
        lambda leaf: leaf[np.arange(len(orders))[:, None], orders], (estimates.mixture, estimates.standard_errors)
    )
    return estimates._replace(mixture=mixture, standard_errors=errors)


def _refit(
    counts: Any, family: Family, table: Table, k: int, method: str, refine: bool, init: Mixture | None, key: Array
) -> Estimate:
    table = replaced(table, counts=counts)
    if refine:
        return family.maximum_likelihood(table, k, method, init, key)
    return family.moment_estimate(table, k, method, key)


@eqx.filter_jit
def _refit_batch(counts: Any, *arguments: Any) -> Estimate:
    return jax.vmap(lambda counts: _refit(counts, *arguments))(counts)
