"""Choose the stored trials that a resumed study runs again."""

import numpy as np

from .table import Table

# A group, a point of it and a replicate.
TrialIndex = tuple[int, int, int]

# More replays detect more edits, and delay the study. They may take one stored trial in this many,
_STORED_PER_REPLAY = 20
# but cover at least, and at most, this many points,
_MIN_POINTS, _MAX_POINTS = 32, 10_000
# and add at least, and at most, this many trials with extreme outputs.
_MIN_EXTREMES, _MAX_EXTREMES = 2, 8


def select_trials(table: Table, *, is_thorough: bool, is_batched: bool) -> list[TrialIndex]:
    """Return finished trials of `table` that cover its grid.

    Args:
        table: the stored trials.
        is_thorough: take every point, even if that is a large fraction of the stored trials.
        is_batched: trials run in blocks. Take each point's first replicate, so that few blocks hold them all.
    """
    budget = int(np.count_nonzero(table.done)) // _STORED_PER_REPLAY
    points = _select_points(table, _MAX_POINTS if is_thorough else min(max(budget, _MIN_POINTS), _MAX_POINTS))
    if is_batched:
        return [(group, point, int(table.done[group, point].argmax())) for group, point in points]
    # Different replicates, because points along a paired axis share their keys.
    replicates = (np.flatnonzero(table.done[point]).take(i, mode="wrap") for i, point in enumerate(points))
    trials = [(group, point, int(replicate)) for (group, point), replicate in zip(points, replicates, strict=True)]
    extremes = _find_extremes(table)[: min(max(budget, _MIN_EXTREMES), _MAX_EXTREMES)]
    return sorted({*trials, *extremes})


def _select_points(table: Table, max_count: int) -> list[tuple[int, int]]:
    """Return up to `max_count` points with finished trials, preferring a set that has every value of every axis."""
    indices = np.random.default_rng(0).permutation(np.flatnonzero(table.done.any(2)))
    is_repeat = np.ones(len(indices), bool)
    sizes = [len(axis.values) for axis in table.grid.static + table.grid.batched]
    for coordinates in np.unravel_index(indices, sizes or [1]):
        is_repeat[np.unique(coordinates, return_index=True)[1]] = False
    selected = np.sort(indices[np.argsort(is_repeat, kind="stable")[:max_count]])
    return [divmod(index, table.grid.points) for index in selected.tolist()]


def _find_extremes(table: Table) -> list[TrialIndex]:
    """Return the trials with the largest and smallest value of each output, where NaN counts as the largest.

    They show an edit that affects only rare trials, such as a bound or the handling of a failure.
    """
    extremes: dict[tuple[str, int], tuple[float, TrialIndex]] = {}
    for group, done in enumerate(table.done):
        for name, array in table.get_outputs(group).items():
            if array.dtype.kind not in "biufc" or not array.size or not done.any():
                continue
            values = np.real(array).reshape(*done.shape, -1)
            for sign, reduce in ((1, np.max), (-1, np.min)):
                scores = sign * reduce(values, 2).astype(float)
                scores = np.where(done, np.where(np.isnan(scores), sign * np.inf, scores), -np.inf)
                point, replicate = divmod(int(scores.argmax()), done.shape[1])
                if done[point, replicate]:
                    candidate = scores[point, replicate], (group, point, replicate)
                    extremes[name, sign] = max(extremes.get((name, sign), candidate), candidate)
    return list(dict.fromkeys(index for _, index in extremes.values()))
