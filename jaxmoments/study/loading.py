"""Read the finished trials of a checkpoint, without the trial function."""

import ast
import json
import os
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from .checkpoint import Checkpoint, Record, open_chunk
from .grid import Axis, Grid
from .table import Table

if TYPE_CHECKING:
    import xarray as xr


def load(directory: str | os.PathLike[str], *, name: str | None = None) -> "xr.Dataset":
    """Return the finished trials of a checkpoint, whether or not its study is complete. Nothing is run or written.

    Args:
        directory: the `checkpoint` of a call to `run`.
        name: selects a study, if several started in `directory` at the same time. By default, the one with the most
            chunks is read, and a warning lists the others.

    Returns:
        An `xarray.Dataset` as `run` returns it, up to the last replicate that has a finished trial. Unfinished trials
        are NaN. If every copy of the study's record is damaged, the grid's dimensions are `"static_index"` and
        `"batched_index"`, which count the combinations of those axes in row-major order.

    Raises:
        FileNotFoundError: if `directory` does not exist.
        ValueError: if it holds no finished trial of `name`, or has a newer format.

    >>> import tempfile
    >>> from jaxmoments.study import run
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = run(lambda key, n: {"square": n * n}, {"n": [2, 3]}, 1, host=True, checkpoint=directory)
    ...     load(directory)["square"].values.tolist()
    [[4], [9]]
    """
    checkpoint = Checkpoint(directory)
    if not checkpoint.directory.exists():
        raise FileNotFoundError(f"`directory` must be a checkpoint, but {checkpoint.directory} does not exist.")
    name = _select_name(checkpoint, name)
    # The table's size is known only after every chunk has been seen, and holding them all would double the memory.
    extents = [_get_extent(contents) for contents in checkpoint.read_chunks(name)]
    if not extents:
        raise ValueError(f"`directory` must hold finished trials, but {checkpoint.directory} has no sound chunk.")
    group_count, point_count, replicates = np.max(extents, 0).tolist()
    if records := checkpoint.records.get(name):
        record = max(records, key=lambda record: record["version"])
        labels, static = _get_labels(record), record["study"]["static"]
    else:
        warnings.warn(f"{checkpoint.directory} has no sound record, so its grid is labeled by index.", stacklevel=2)
        labels, static = {"static_index": range(group_count), "batched_index": range(point_count)}, ["static_index"]
    indices = {axis: np.arange(len(values), dtype=float) for axis, values in labels.items()}
    table = Table(Grid(indices, (), static), replicates)
    for contents in checkpoint.read_chunks(name):
        with open_chunk(contents) as chunk:
            table.unpack(chunk)
    return table.to_dataset(_get_attributes(records or [])).assign_coords(labels)


def _select_name(checkpoint: Checkpoint, name: str | None) -> str:
    names = sorted(checkpoint.chunk_paths, key=lambda name: -len(checkpoint.chunk_paths[name]))
    if name is not None and name not in names:
        raise ValueError(f"`name` must be one of {names}, not {name!r}.")
    if name is None and len(names) > 1:
        warnings.warn(f"{checkpoint.directory} holds the studies {names}. Pass `name` for another.", stacklevel=3)
    return name or next(iter(names), "")


def _get_extent(contents: bytes) -> tuple[int, int, int]:
    """Return the numbers of groups, points and replicates that a table needs to hold a chunk."""
    with open_chunk(contents) as chunk:
        group, _, point_stop, _, replicate_stop = chunk["blocks"].max(0).tolist()
    return group + 1, point_stop, replicate_stop


def _get_labels(record: Record) -> dict[str, Any]:
    axes, static = record["study"]["grid"], record["study"]["static"]
    if "labels" in record:
        return {name: np.array(record["labels"][name]) for name, _ in axes}
    return {
        name: Axis(name, list(map(_parse_value if name in static else float, texts)), False, False).labels
        for name, texts in axes
    }


def _parse_value(text: str) -> Any:
    """Invert `Axis.spellings`. A value that has no literal, such as a tuple with an infinity, stays text."""
    try:
        return float(text) if text in ("inf", "-inf") else ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return text


def _get_attributes(records: list[Record]) -> dict[str, Any]:
    """Return the attributes that all runs of the study share."""
    runs = [
        {part: json.dumps(record["study"][part]) for part in ("key", "paired")}
        | {"dtype": record["study"]["dtype"]}
        | record.get("attributes", {})
        for record in records
    ]
    return {name: value for run in runs for name, value in run.items() if all(r.get(name) == value for r in runs)}
