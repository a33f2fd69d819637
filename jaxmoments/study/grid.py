"""The points of a study, and the key of each trial."""

import dataclasses
import functools
import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

from .._core.arguments import key_or_default

REPLICATE = "replicate"
# The other generators give a key different numbers in different batches.
GENERATOR = "threefry2x32"
# Of one axis, and of the static axes together. Each value is a Python object.
MAX_VALUES = 10**6


@dataclasses.dataclass(frozen=True)
class Axis:
    """One name of the grid. A `batched` axis is traced, and a `paired` one is left out of the key."""

    name: str
    values: list[Any]
    batched: bool
    paired: bool

    @functools.cached_property
    def spellings(self) -> list[str]:
        """The values as text that is the same for equal numbers, such as 2 and 2.0."""
        return [repr(_whole(value)) for value in self.values]

    @property
    def labels(self) -> np.ndarray:
        """The coordinate. Mixed kinds and integers past 64 bits become text, since netCDF has no Python objects."""
        kinds = set(map(type, self.values))
        if kinds <= {int, float} or kinds == {bool}:
            labels = np.array(self.values, float if float in kinds else None)
            if float in kinds or labels.dtype.kind in "biu":
                return labels
        return np.array([str(value) for value in self.values])

    @functools.cached_property
    def digests(self) -> UInt32[np.ndarray, "values 2"]:
        """What each value adds to a key."""
        hashes = (hashlib.blake2b(f"{self.name!r}={text}".encode(), digest_size=8).digest() for text in self.spellings)
        return np.frombuffer(b"".join(hashes), "<u4").reshape(-1, 2) * np.uint32(not self.paired)


class Block(NamedTuple):
    """Trials of one group: each of the `points` with each of the `replicates`."""

    group: int
    points: range
    replicates: range

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.points), len(self.replicates)

    @property
    def window(self) -> tuple[slice, slice]:
        """The block's place in an array over its group's points and replicates."""
        return slice(self.points.start, self.points.stop), slice(self.replicates.start, self.replicates.stop)


class Grid:
    """A product of axes. The static axes divide it into groups, and the batched ones divide a group into points."""

    def __init__(self, grid: Mapping[str, Any], paired: Collection[str] | str, static: Collection[str] | str) -> None:
        if not isinstance(grid, Mapping) or not all(isinstance(name, str) for name in grid):
            raise ValueError(f'`grid` must map names to values, such as {{"k": [2, 3]}}, not {grid!r}.')
        if REPLICATE in grid:
            raise ValueError(f"`grid` cannot have an axis called {REPLICATE!r}, which the results use. Rename it.")
        paired, static = _names(paired, "paired", grid), _names(static, "static", grid)
        self.axes = [_axis(name, values, name in static, name in paired) for name, values in grid.items()]
        self.static = [axis for axis in self.axes if not axis.batched]
        self.batched = [axis for axis in self.axes if axis.batched]
        if (count := math.prod(len(axis.values) for axis in self.static)) > MAX_VALUES:
            raise ValueError(f"The static axes of `grid` have {count:,} combinations, and the most is {MAX_VALUES:,}.")
        self.groups = list(itertools.product(*(range(len(axis.values)) for axis in self.static)))
        self.points = math.prod(len(axis.values) for axis in self.batched)
        self._columns = [np.array(axis.values, float) for axis in self.batched]

    def settings(self, group: int) -> dict[str, Any]:
        """The values of the static axes."""
        return {axis.name: axis.values[i] for axis, i in zip(self.static, self.groups[group], strict=True)}

    def get_values(self, group: int, point: int) -> dict[str, Any]:
        """Return the value of every axis at one point."""
        _, columns = self.locate(group, np.array([point]))
        return self.settings(group) | {axis.name: c.item() for axis, c in zip(self.batched, columns, strict=True)}

    def locate(self, group: int, points: np.ndarray) -> tuple[UInt32[np.ndarray, "points 2"], list[np.ndarray]]:
        """The digest of each point, and its value on each batched axis."""
        places = np.unravel_index(points, [len(column) for column in self._columns]) if self.batched else ()
        digests = np.zeros((len(points), 2), np.uint32)
        # Exclusive or, so that the order of the axes does not matter.
        for axis, place in zip(self.static + self.batched, (*self.groups[group], *places), strict=True):
            digests ^= axis.digests[place]
        return digests, [column[place] for column, place in zip(self._columns, places, strict=True)]


def study_seed(key: Any) -> UInt32[np.ndarray, " 2"]:
    """The two words of a study's key."""
    key = key_or_default(key)
    typed = jax.random.wrap_key_data(key) if key.dtype == np.uint32 else key
    if typed.shape:
        raise ValueError(f"`key` must be one key, not an array of shape {typed.shape}. The study splits it.")
    native = jax.random.key_impl(typed) == GENERATOR
    return np.asarray(jax.random.key_data(typed) if native else jax.random.bits(typed, (2,), np.uint32))


def trial_key(seed: UInt32[Array, " 2"], digest: UInt32[Array, " 2"], replicate: UInt32[Array, ""]) -> PRNGKeyArray:
    """The key of one trial."""
    key = jax.random.wrap_key_data(seed, impl=GENERATOR)
    return functools.reduce(jax.random.fold_in, (digest[0], digest[1], replicate), key)


def _names(names: Collection[str] | str, argument: str, grid: Mapping[str, Any]) -> list[str]:
    names = [names] if isinstance(names, str) else list(names)
    if unknown := [name for name in names if name not in grid]:
        raise ValueError(f"`{argument}` names {unknown[0]!r}, but the axes of `grid` are {list(grid)}.")
    return names


def _axis(name: str, values: Any, static: bool, paired: bool) -> Axis:
    values = np.asarray(values)[()] if hasattr(values, "__array__") else values
    if isinstance(values, (str, bytes, set, frozenset)) or not isinstance(values, Iterable):
        raise ValueError(f"`grid[{name!r}]` must be a list of values, not {values!r}.")
    values = list(itertools.islice(values, MAX_VALUES + 1))
    if len(values) > MAX_VALUES:
        raise ValueError(f"`grid[{name!r}]` has more than {MAX_VALUES:,} values. Draw them in the trial instead.")
    if not values:
        raise ValueError(f"`grid[{name!r}]` has no values. Give it some, or leave it out.")
    values = [_plain(value, name) for value in values]
    batched = set(map(type, values)) - {int} == {float} and not static
    axis = Axis(name, values, batched, paired)
    _check_distinct(axis.spellings, name)
    _check_distinct(axis.labels.tolist(), name)
    return axis


def _check_distinct(values: Sequence[Any], name: str) -> None:
    value, count = Counter(values).most_common(1)[0]
    if count > 1:
        raise ValueError(f"`grid[{name!r}]` holds {value} more than once. For more trials, raise `replicates`.")


def _plain(value: Any, name: str) -> Any:
    if isinstance(value, (np.generic, np.ndarray, jax.Array)) and value.ndim == 0:
        value = value.item()
    if isinstance(value, tuple):
        return tuple(_plain(part, name) for part in value)
    if not (value is None or isinstance(value, (int, float, str))) or value != value:
        raise ValueError(
            f"`grid[{name!r}]` holds {value!r}, but values must be real numbers, strings, None or tuples of them. "
            "Put a name in the grid, and look the object up in the trial."
        )
    return value


def _whole(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_whole, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
