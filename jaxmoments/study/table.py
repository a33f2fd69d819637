"""The results of a study as they arrive, and the labelled dataset that they become."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._core.extras import needs_extra
from .grid import REPLICATE, Block, Grid

with needs_extra("study"):
    import xarray as xr
    from pandas import RangeIndex

# The outputs of a block's trials, by name, each of shape (points, replicates, ...).
Outputs = dict[str, np.ndarray]
# A replicate's number is one word of its key, and the table keeps a byte for each trial.
MAX_TRIALS = 2**32 - 1


class Table:
    """One array for each group and output, over the group's points and replicates."""

    def __init__(self, grid: Grid, replicates: int) -> None:
        if (trials := len(grid.groups) * grid.points * replicates) > MAX_TRIALS:
            raise ValueError(f"`grid` and `replicates` make {trials:,} trials, and the most is {MAX_TRIALS:,}.")
        self.grid, self.replicates = grid, replicates
        self.done = np.zeros((len(grid.groups), grid.points, replicates), bool)
        self._groups: list[Outputs] = [{} for _ in grid.groups]
        self._ranks: dict[str, int] = {}

    def write(self, block: Block, outputs: Outputs) -> None:
        """Record a block. Replicates beyond the study's, which a checkpoint may hold, are left out."""
        check_outputs({name: part.ndim - 2 for name, part in outputs.items()}, self.grid, self._ranks)
        arrays, done = self._groups[block.group], self.done[block.group]
        for name, part in outputs.items():
            if name not in arrays:
                blank = np.zeros(done.shape + part.shape[2:], part.dtype)
                arrays[name] = _without(blank, done) if done.any() else blank
        for name, array in arrays.items():
            part = outputs[name] if name in outputs else _blank(array, block.shape)
            shape, dtype = _common(name, [array, part])
            arrays[name] = array = _padded(array, shape, dtype)
            target = array[block.window]
            target[...] = _padded(part, shape, dtype)[:, : target.shape[1]]
        done[block.window] = True

    @property
    def output_names(self) -> list[str]:
        """The outputs of every block written so far, including blocks beyond the study's replicates."""
        return list(self._ranks)

    def get_outputs(self, group: int) -> Outputs:
        """Return the arrays of a group. Only entries that are `done` have a meaning."""
        return self._groups[group]

    def pack(self, blocks: Sequence[Block]) -> dict[str, np.ndarray]:
        """Finished blocks of one group, as plain arrays: their bounds, and their trials in one column an output."""
        arrays = self._groups[blocks[0].group]
        bounds = [(b.group, b.points.start, b.points.stop, b.replicates.start, b.replicates.stop) for b in blocks]
        columns = {
            f"output_{number}": np.concatenate([_flat(array[block.window]) for block in blocks])
            for number, array in enumerate(arrays.values())
        }
        return {"blocks": np.array(bounds, np.int64), "names": np.array(list(arrays))} | columns

    def unpack(self, packed: Mapping[str, np.ndarray]) -> None:
        """Record what `pack` returned. Raises `IndexError` if it is from a larger grid."""
        columns = {name: packed[f"output_{number}"] for number, name in enumerate(packed["names"].tolist())}
        stop = 0
        for group, *bounds in packed["blocks"].tolist():
            block = Block(group, range(*bounds[:2]), range(*bounds[2:]))
            if group >= len(self._groups) or block.points.stop > self.grid.points:
                raise IndexError(f"{block} is outside {len(self._groups)} groups of {self.grid.points} points.")
            start, stop = stop, stop + block.shape[0] * block.shape[1]
            self.write(block, {name: c[start:stop].reshape(block.shape + c.shape[1:]) for name, c in columns.items()})

    def to_dataset(self, attributes: dict[str, Any]) -> xr.Dataset:
        """The labelled results. The table gives up its arrays as they are copied, so that none is held twice."""
        axes = self.grid.static + self.grid.batched
        sizes = (*(len(axis.values) for axis in axes), self.replicates)
        variables = {}
        for name, rank in self._ranks.items():
            array = self._join(name)
            dims = (*(axis.name for axis in axes), REPLICATE, *_own_dims(name, rank))
            variable = xr.Variable(dims, array.reshape(sizes + array.shape[3:]))
            variables[name] = variable.transpose(*(axis.name for axis in self.grid.axes), ...)
        labels = {axis.name: axis.labels for axis in self.grid.axes} | {REPLICATE: RangeIndex(self.replicates)}
        return xr.Dataset(variables, labels, attributes)

    def _join(self, name: str) -> np.ndarray:
        template = next(arrays[name] for arrays in self._groups if name in arrays)
        parts = [arrays.pop(name, None) for arrays in self._groups]
        parts = [_blank(template, self.done.shape[1:]) if part is None else part for part in parts]
        del template
        if not self.done.all():
            parts = [_without(part, ~done) for part, done in zip(parts, self.done, strict=True)]
        if len(parts) == 1:
            return parts[0][None]
        shape, dtype = _common(name, parts)
        joined = np.empty(self.done.shape + shape, dtype)
        while parts:
            part = parts.pop()
            joined[len(parts)] = _padded(part, shape, dtype)
        return joined


def check_outputs(new: Mapping[str, int], grid: Grid, known: dict[str, int]) -> None:
    """Add outputs, given as the number of axes of each, to the `known` ones, if they can share a dataset."""
    for name, rank in new.items():
        if name not in known:
            known[name] = rank
            dims = {REPLICATE, *(axis.name for axis in grid.axes)}
            own = {dim for output in known.items() for dim in _own_dims(*output)}
            if clashes := (dims | own) & set(known) | dims & own:
                raise ValueError(f"{min(clashes)!r} would name two things in the results. Rename the output.")
        if known[name] != rank:
            raise ValueError(f"The output {name!r} has {known[name]} axes in one trial and {rank} in another.")


def as_outputs(result: Any, convert: Any) -> dict[str, Any]:
    """What a trial returned, with each value converted to an array."""
    if not isinstance(result, Mapping) or not result or not all(isinstance(name, str) for name in result):
        raise ValueError(f'`trial` must return a dict of arrays, such as {{"error": error}}, not {result!r:.200}.')
    outputs = {}
    for name, value in result.items():
        try:
            outputs[name] = array = convert(value)
            if not isinstance(array.dtype, np.dtype) or array.dtype.hasobject:
                raise TypeError(f"It has dtype {array.dtype}.")
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The output {name!r} must be an array of numbers, not {type(value).__name__}. "
                "Return each field of a result under a name of its own."
            ) from error
        # NumPy's files cannot hold bfloat16 and its kin, whose kind is "void".
        if array.dtype.kind == "V":
            outputs[name] = array.astype(np.float32)
    return outputs


def align_outputs(first: np.ndarray | None, second: np.ndarray | None) -> tuple[np.ndarray, np.ndarray] | None:
    """Pad two values of an output as a table would, or return None if it could not hold both. None is missing."""
    present = [np.asarray(value)[None, None] for value in (first, second) if value is not None]
    if len({part.ndim for part in present}) > 1:
        return None
    parts = [
        _blank(present[0], (1, 1)) if value is None else np.asarray(value)[None, None] for value in (first, second)
    ]
    try:
        shape, dtype = _common("", parts)
    except (TypeError, ValueError):
        return None
    return _padded(parts[0], shape, dtype)[0, 0, ...], _padded(parts[1], shape, dtype)[0, 0, ...]


def _own_dims(name: str, rank: int) -> Iterable[str]:
    return (f"{name}_dim_{axis}" for axis in range(rank))


def _flat(array: np.ndarray) -> np.ndarray:
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def _gap(dtype: np.dtype) -> np.ndarray:
    """What stands for a missing value. Integers and booleans have nothing, so they become floats."""
    return np.array("") if dtype.kind == "U" else np.array(np.nan, dtype if dtype.kind in "fc" else float)


def _blank(like: np.ndarray, trials: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(_gap(like.dtype), trials + like.shape[2:])


def _without(array: np.ndarray, missing: np.ndarray) -> np.ndarray:
    return np.where(missing.reshape(missing.shape + (1,) * (array.ndim - 2)), _gap(array.dtype), array)


def _common(name: str, parts: Sequence[np.ndarray]) -> tuple[tuple[int, ...], np.dtype]:
    """The shape of one trial, and the dtype, that can hold all `parts`."""
    shapes, dtypes = {part.shape[2:] for part in parts}, {part.dtype for part in parts}
    if len({dtype.kind == "U" for dtype in dtypes}) > 1:
        raise ValueError(f"The output {name!r} is text in one trial and a number in another.")
    dtype = functools.reduce(np.promote_types, dtypes)
    return tuple(map(max, zip(*shapes, strict=True))), dtype if len(shapes) == 1 else np.result_type(dtype, _gap(dtype))


def _padded(array: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if array.shape[2:] == shape:
        return array.astype(dtype, copy=False)
    padded = np.full(array.shape[:2] + shape, _gap(dtype), dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
