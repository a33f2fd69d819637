"""`jaxmoments align`, `phase` and `beltway`: signals that are known only up to a shift."""

from typing import Annotated, Any, Literal

from typer import Option

import jaxmoments as jm

from .inputs import find_frequency_column, read_integers, read_sequences, read_table
from .options import InputError, Seed, Source, parse_count_or_auto
from .report import Report, format_count, get_fields
from .runtime import start_jax

_MAX_PLOTTED_SOLUTIONS = 50  # A figure with more rows of points is illegible.


def run_align(
    source: Source,
    sigma: Annotated[float | None, Option(metavar="SD", help="Of the noise. [default: estimated]")] = None,
    sparsity: Annotated[
        Any, Option("--sparsity", "-s", parser=parse_count_or_auto, metavar="S|auto", help="Maximum nonzero entries.")
    ] = None,
    symmetric: Annotated[bool, Option("--symmetric", help="The signal equals its mirror image.")] = False,
    group: Annotated[Literal["cyclic", "dihedral"], Option(help="dihedral: copies may be reflected.")] = "cyclic",
    seed: Seed = 0,
) -> Report:
    """Estimate a signal from noisy, cyclically shifted copies.

    FILE has a row for each copy. This is multi-reference alignment, by maximum likelihood.
    """
    table = read_table(source)
    observations = table.read_observations(table.select_columns())
    count, length = observations.shape
    if length == 1:
        raise InputError("The file has one column of numbers, and needs a whole copy of the signal in each row.")
    with start_jax("Aligning") as jax:
        restrict = jm.mra.Sparse(sparsity, symmetric) if sparsity else jm.mra.Symmetric() if symmetric else None
        fit = jm.mra.fit(observations, sigma, restrict=restrict, group=group, key=jax.random.key(seed))
    fields = get_fields(fit, "signal", "standard_errors", "sigma", "sigma_standard_error", "log_likelihood", "status")
    heading = f"A signal of length {length:,}, up to a shift, from {format_count(count, 'row')} of {source.name}."
    return Report(heading, fit.table(), fields, lambda: jm.plot.signal(fit))


def run_phase(
    source: Source,
    sparsity: Annotated[int, Option("--sparsity", "-s", min=1, metavar="S", help="Maximum nonzero entries.")],
    nonnegative: Annotated[bool, Option("--nonnegative", help="No entry is negative.")] = False,
    missing: Annotated[bool, Option("--missing", help="Cells that are empty, NA or NaN were not measured.")] = False,
    length: Annotated[
        int | None, Option(min=1, metavar="L", help="Of the last axis, if FILE has only its first half, as from rfftn.")
    ] = None,
    tolerance: Annotated[
        float | None, Option(min=0, max=1, metavar="FRACTION", help="Of the power that may stay unexplained.")
    ] = None,
    max_iterations: Annotated[int | None, Option(min=1, metavar="N", help="[default: about ten seconds]")] = None,
    seed: Seed = 0,
) -> Report:
    """Recover a sparse signal from its power spectrum.

    FILE has abs(fftn(signal))**2, with frequency 0 first: a row or a column, a grid, or an .npy of up to three axes.
    """
    import numpy as np

    table = read_table(source, max_ndim=3, is_sequence=True)
    columns = table.select_columns(find_frequency_column(table))
    power = np.atleast_1d(read_sequences(table, columns, allow_missing=missing).squeeze())
    if length is not None:
        if not length // 2 < power.shape[-1] <= length:
            raise InputError(f"The last axis has {power.shape[-1]:,} frequencies, not the first half of {length:,}.")
        # The spectrum of a real signal is symmetric, so the library fills in the other half.
        power = np.concatenate([power, np.full((*power.shape[:-1], length - power.shape[-1]), np.nan)], -1)
    measured = ~np.isnan(power)
    if nonnegative and power.flat[0] == 0:
        measured.flat[0] = False
        source.notes.append("Frequency 0 counts as unmeasured, since a non-negative signal has power there.")
    with start_jax("Searching") as jax:
        options = {"tolerance": tolerance, "max_iterations": max_iterations, "key": jax.random.key(seed)}
        result = jm.phase.retrieve(power, sparsity, nonnegative=nonnegative, measured=measured, **options)
    shape = " x ".join(map(str, power.shape))
    heading = f"A signal of size {shape}, up to shift, reflection and sign, from {source.name}. Other entries are 0."
    fields = get_fields(result, "signal", "unexplained", "iterations", "status")
    return Report(heading, result.table(), fields, lambda: _plot_signal(np.asarray(result.signal)))


def run_beltway(
    source: Source,
    length: Annotated[int | None, Option(min=1, metavar="L", help="Of the cycle. [default: the line]")] = None,
    max_work: Annotated[int | None, Option(min=1, metavar="N", help="Look-ups. [default: about ten seconds]")] = None,
) -> Report:
    """Find every set of integers with the given differences.

    FILE has a row or a column: the s(s-1)/2 distances of s points on a line, or with --length, all s(s-1) ordered
    differences on a cycle.
    """
    table = read_table(source)
    differences = read_integers(table, table.select_columns(is_single=True), is_signed=length is not None).ravel()
    with start_jax("Searching"):
        result = jm.beltway.solve(differences, length, **({"max_work": max_work} if max_work else {}))
    solutions, complete = result
    if not complete:
        source.notes.append("The search stopped at its limit, so there may be other sets. Raise --max-work.")
    size = solutions.shape[1]
    if len(differences) != size * (size - 1) // (1 if length else 2):
        formula = "s(s-1), as on a cycle" if length else "s(s-1)/2, as on a line"
        source.notes.append(f"The number of differences, {len(differences):,}, is not of the form {formula}.")
    heading = f"{format_count(len(solutions), 'set')}, up to shift and reflection, from {source.name}."
    return Report(heading, result.table(), get_fields(result, "solutions", "complete"), lambda: _plot_sets(solutions))


def _plot_signal(signal: Any) -> Any:
    """Plot a curve, or an image in which a third axis is summed."""
    from ..plot.canvas import axes

    if signal.ndim == 1:
        return jm.plot.signal(signal)
    ax = axes(None)
    ax.figure.colorbar(ax.imshow(signal.sum(2) if signal.ndim == 3 else signal), label="value")
    return ax


def _plot_sets(solutions: Any) -> Any:
    from ..plot.canvas import axes, label

    ax = axes(None)
    for row, points in enumerate(solutions[:_MAX_PLOTTED_SOLUTIONS]):
        ax.plot(points, [row] * len(points), "o-", linewidth=0.5)
    ax.locator_params(integer=True, min_n_ticks=1)
    return label(ax, "position", "solution")
