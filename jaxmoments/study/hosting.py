"""Run a trial that JAX cannot trace, one call at a time."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from .grid import Block, Grid, trial_key
from .processes import Team
from .table import Outputs, as_outputs

_trial_key = jax.jit(trial_key)


class HostTrial:
    """A trial that is called with concrete values. A call that raises is left undone, and the study goes on."""

    program_digest, is_pure = None, False

    def __init__(self, trial: Callable[..., Any], grid: Grid) -> None:
        self._trial, self._grid = trial, grid
        self.first_error: Exception | None = None

    def work(self, seed: np.ndarray, done: np.ndarray, team: Team) -> Iterator[list[tuple[Block, Outputs]]]:
        """This process's share of the trials that are not `done`."""
        pending = np.flatnonzero(~done)[team.rank :: team.size]
        places = (map(int, np.unravel_index(index, done.shape)) for index in pending)
        return itertools.starmap(lambda *place: self._call(seed, *place), places)

    def _call(self, seed: np.ndarray, group: int, point: int, replicate: int) -> list[tuple[Block, Outputs]]:
        (digest,), _ = self._grid.locate(group, np.array([point]))
        values = self._grid.get_values(group, point)
        try:
            result = self._trial(_trial_key(seed, digest, np.uint32(replicate)), **values)
        except Exception as error:
            error.add_note(f"In replicate {replicate} at {values}.")
            self.first_error = self.first_error or error
            return []
        block = Block(group, range(point, point + 1), range(replicate, replicate + 1))
        return [(block, {name: array[None, None] for name, array in as_outputs(result, np.asarray).items()})]
