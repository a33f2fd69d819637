"""`jaxmoments demo`: two coins behind the sexes of children."""

import time
import warnings
from math import comb
from typing import Annotated

from typer import Option

import jaxmoments as jm

from .report import Report, get_fields
from .runtime import start_jax

# Geissler (1889): how many of 6,115 Saxon families of 12 children had 0, 1, ..., 12 boys.
FAMILIES = (3, 24, 104, 286, 670, 1033, 1343, 1112, 829, 478, 181, 45, 7)


def run_demo(
    resamples: Annotated[int, Option(min=1, max=10_000_000, metavar="N", help="For the bootstrap.")] = 100_000,
) -> Report:
    """Find two coins behind the numbers of boys in Saxon families.

    The coins come from four moments, and their intervals from one batched call on the bootstrap's resamples.
    """
    import numpy as np

    total = sum(FAMILIES)
    with start_jax("Compiling"), warnings.catch_warnings():
        from .._core.display import Table

        warnings.simplefilter("ignore", jm.StatusWarning)  # A remark gives the count.
        # Fan and Li (2023), Lemma 50: the probability that t random children of a family are all boys.
        features = np.array([[comb(boys, t) / comb(12, t) for t in range(4)] for boys in range(13)])
        result = jm.recover(FAMILIES @ features / total, support=(0, 1))
        tables = np.random.default_rng(0).multinomial(total, np.divide(FAMILIES, total), resamples)
        moments = tables @ features / total
        jm.recover(moments, support=(0, 1))
        start = time.perf_counter()
        bootstrap = jm.recover(moments, support=(0, 1))
        seconds = time.perf_counter() - start

    coins, samples = result.mixture, bootstrap.mixture
    locations, weights = (np.quantile(x, [0.025, 0.975], axis=0) for x in (samples.locations, samples.weights))
    table = Table.of(
        {"coin": [1, 2], "P(boy)": coins.locations, "P 2.5%": locations[0], "P 97.5%": locations[1]}
        | {"share": coins.weights, "share 2.5%": weights[0], "share 97.5%": weights[1]}
    )
    remarks = [
        f"Recovered {resamples:,} bootstrap resamples from M_0 to M_3 in one call of {1e3 * seconds:.1f} ms: "
        f"{resamples / seconds:,.0f} mixtures a second."
    ]
    if inconsistent_count := np.count_nonzero(bootstrap.status == jm.Status.INCONSISTENT):
        remarks.append(f"{inconsistent_count:,} of them match no two coins exactly, and count as a nearby mixture.")
    intervals = {"location_intervals": locations.T, "weight_intervals": weights.T}
    fields = get_fields(coins, "locations", "weights") | intervals | get_fields(result, "status")
    heading = f"Boys in {total:,} Saxon families of 12 children (Geissler 1889), as two coins."
    return Report(heading, table, fields, lambda: jm.plot.spikes(coins), remarks)
