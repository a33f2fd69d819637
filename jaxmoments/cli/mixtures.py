"""`jaxmoments recover` and `fit`: mixtures from moments or from data."""

import itertools
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import jaxmoments as jm

from .inputs import find_column, read_integers, read_sequences, read_table, require_cells, select_data, select_moments
from .options import Seed, Source, parse_count_or_auto
from .report import Report, format_count, get_fields, show_spinner
from .runtime import start_jax

Components = Annotated[
    Any, Option("-k", parser=parse_count_or_auto, metavar="K|auto", help="Components. auto selects by BIC.")
]
Counts = Annotated[str | None, Option(metavar="COLUMN|none", help="The frequency of each row.")]
Refine = Annotated[bool, Option(help="Maximize the likelihood, starting from the moment estimate.")]
Trials = Annotated[str, Option(metavar="N|COLUMN", help="A number for all rows, or a column by name or as '#2'.")]
Sigma = Annotated[float | None, Option(metavar="SD", help="Of each component. [default: estimated]")]


def run_recover(
    source: Source,
    k: Annotated[int | None, Option("-k", min=1, metavar="K", help="Atoms. [default: half the moments]")] = None,
    noise: Annotated[float | None, Option(min=0, metavar="BOUND", help="On each moment's absolute error.")] = None,
    support: Annotated[tuple[float, float] | None, Option(metavar="LOW HIGH", help="Such as 0 1 or 0 inf.")] = None,
    method: Annotated[Literal["auto", "prony"], Option(help="prony is Fan and Li's Algorithm 1.")] = "auto",
) -> Report:
    """Recover atoms on the line from their moments.

    FILE has a row M_0, M_1, M_2, ... for each problem. A single column is one problem.
    """
    table = read_table(source, is_sequence=True)
    moments = read_sequences(table, select_moments(table))
    with start_jax("Recovering"):
        result = jm.recover(moments, k, noise=noise, support=support, method=method)

    def plot_first_problem() -> Any:
        ax = jm.plot.spikes(jm.Mixture(result.mixture.locations[0], result.mixture.weights[0]))
        ax.set_title(f"The first of {len(moments):,} problems" if len(moments) > 1 else "")
        return ax

    fields = get_fields(result.mixture, "locations", "weights") | get_fields(result, "status", "residual", "rank")
    heading = f"{format_count(len(moments), 'problem')}, from M_0 to M_{moments.shape[1] - 1} in {source.name}."
    return Report(heading, result.table(), fields, plot_first_problem)


def fit_binomial(
    source: Source, k: Components, trials: Trials, counts: Counts = None, refine: Refine = True, seed: Seed = 0
) -> Report:
    """Fit a mixture of binomial distributions to numbers of successes."""
    table = read_table(source, min_columns=1 + (counts not in (None, "none") or not trials.isdecimal()))
    if trials.isdecimal():
        # A named column that repeats the number of trials is no candidate for the successes.
        excluded = [j for j, name in enumerate(table.names) if name and (table.values[:, j] == int(trials)).all()]
        trial_counts, excluded = int(trials), [] if source.columns or len(excluded) == len(table.names) else excluded
    else:
        excluded = [find_column(table, trials)]
        trial_counts = read_integers(table, excluded).astype(int)
    columns, frequencies = select_data(table, counts, excluded, is_single=True)
    successes = read_integers(table, columns)
    require_cells(table, columns, successes <= trial_counts, "is more than the number of trials")
    trial_counts = trial_counts if isinstance(trial_counts, int) else trial_counts.ravel()
    return _fit_mixture(source, successes.ravel(), lambda: jm.Binomial(trial_counts), k, frequencies, refine, seed)


def fit_poisson(source: Source, k: Components, counts: Counts = None, refine: Refine = True, seed: Seed = 0) -> Report:
    """Fit a mixture of Poisson rates to numbers of events."""
    table = read_table(source, min_columns=1 + (counts not in (None, "none")))
    columns, frequencies = select_data(table, counts, [], is_single=True)
    events = read_integers(table, columns).ravel()
    return _fit_mixture(source, events, lambda: jm.Poisson(), k, frequencies, refine, seed)


def fit_gaussian(
    source: Source, k: Components, sigma: Sigma = None, counts: Counts = None, refine: Refine = True, seed: Seed = 0
) -> Report:
    """Fit a mixture of Gaussians that share their covariance.

    Several columns are the coordinates of one point.
    """
    table = read_table(source, min_columns=1 + (counts not in (None, "none")))
    columns, frequencies = select_data(table, counts, [], is_single=False)
    points = table.read_observations(columns)
    is_list = len(points) == 1 and not any(table.names) and frequencies is None
    points = points.ravel() if len(columns) == 1 or is_list else points
    return _fit_mixture(source, points, lambda: jm.Gaussian(sigma), k, frequencies, refine, seed)


def fit_topics(
    source: Source,
    k: Components,
    vocabulary: Annotated[Path | None, Option(metavar="FILE", help="The word of each column, one a line.")] = None,
    top: Annotated[int, Option(min=1, metavar="N", help="Words to list for each topic.")] = 8,
    refine: Refine = True,
    seed: Seed = 0,
) -> Report:
    """Assign each document to one topic.

    FILE has a document on each line, or in each row of a table's column. Or it has counts, with a row for each
    document and a column for each word, as a table or in Matrix Market format.
    """
    import numpy as np

    from .corpus import read_corpus, read_words

    with show_spinner("Reading"):
        corpus = read_corpus(source)
        words = np.array(read_words(corpus, vocabulary), object)
    with start_jax("Fitting") as jax:
        from .._core.display import Table
        from ..models.topics import top_words

        fit = jm.fit(corpus.counts, jm.Topics(), k, refine=refine, key=jax.random.key(seed))
        leading = [words[columns] for columns in top_words(fit.mixture, top)]
        labels = np.asarray(fit.posterior(corpus.counts)).argmax(1)
    table = Table.of({"topic": range(fit.k), "weight": fit.mixture.weights, "words": [*map(" ".join, leading)]})
    padded = np.array([*itertools.zip_longest(*leading, fillvalue="")], object).T  # A topic may have fewer words.
    fields = _get_fit_fields(fit) | {"words": words, "top_words": padded, "rows": corpus.rows, "topics": labels}
    heading = f"{format_count(fit.k, 'topic')} in {format_count(len(labels), 'document')} of {source.name}."
    return Report(heading, table, fields, lambda: jm.plot.topics(fit, words.tolist(), top=top))


def _fit_mixture(source: Source, data: Any, make_family: Any, k: Any, counts: Any, refine: bool, seed: int) -> Report:
    with start_jax("Fitting") as jax:  # `make_family` imports JAX, which must wait for the cache settings.
        fit = jm.fit(data, family := make_family(), k, counts=counts, refine=refine, key=jax.random.key(seed))
    errors = fit.standard_errors
    fields = _get_fit_fields(fit) | {"location_errors": errors.locations, "weight_errors": errors.weights}
    if isinstance(fit.family, jm.Gaussian):
        scales = {"sigma": fit.family.sigma, "covariance": fit.family.covariance}
        fields |= {name: value for name, value in scales.items() if value is not None}
    fields |= {f"{name}_error": value for name, value in fit.family_errors.items()}
    heading = f"{format_count(fit.k, type(family).__name__ + ' component')} for {source.name}, with standard errors."
    remarks = ["covariance:", *str(fields["covariance"]).splitlines()] if "covariance" in fields else []
    return Report(heading, fit.table(), fields, lambda: jm.plot.mixture(fit, data, counts=counts), remarks)


def _get_fit_fields(fit: Any) -> dict[str, Any]:
    names = "k", "n", "log_likelihood", "bic", "status", *(() if fit.bics is None else ["bics"])
    return get_fields(fit.mixture, "locations", "weights") | get_fields(fit, *names)
