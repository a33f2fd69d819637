"""Run stored trials again, and compare their outputs with the stored ones."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .hosting import HostTrial
from .processes import Team
from .sampling import TrialIndex
from .table import Outputs, Table, align_outputs
from .tracing import TracedTrial

# Further runs in which a differing output may prove nondeterministic, or a trial that raised may return. An output
# with two equally likely values goes unrecognized with probability 2**-8.
_MAX_RERUNS = 8
# Two fresh runs that differ by this many units of rounding have only summed in a different order.
_REORDERING_ULPS = 32
# Replicates whose median gives the scale of an output at a point.
_SCALE_REPLICATES = 64


class Findings(NamedTuple):
    """The result of a replay.

    Attributes:
        difference: a description of a deterministic output that differs from the stored one, or "".
        nondeterministic: the outputs that differ between fresh runs.
        compared: the other outputs.
    """

    difference: str
    nondeterministic: list[str]
    compared: list[str]


class Replay:
    """Compares fresh runs of `trials` with `table`, on the devices of `team`.

    Args:
        dtype: the study's precision.
        is_upgrade: only libraries or the platform have changed, so rounding errors may have been amplified, and an
            output that consists of them may have any small value.
    """

    def __init__(
        self,
        trials: HostTrial | TracedTrial,
        table: Table,
        seed: np.ndarray,
        team: Team,
        *,
        dtype: np.dtype,
        is_upgrade: bool,
    ) -> None:
        self._trials, self._table, self._seed, self._team = trials, table, seed, team
        self._dtype, self._is_upgrade = dtype, is_upgrade
        self._error: Exception | None = None

    def compare_trials(self, indices: list[TrialIndex]) -> Findings:
        """Replay the trials at `indices`. A difference ends the comparison."""
        fresh = self._run_trials(indices)
        for index in (index for index in indices if index not in fresh):
            if not (result := next(filter(None, (self._run_trials([index]) for _ in range(_MAX_RERUNS))), None)):
                return Findings(f"{self._describe_trial(index)} raises {self._error!r}", [], [])
            fresh |= result
        names, mismatches = set(), defaultdict(list)
        for index, outputs in fresh.items():
            for name in self._table.get_outputs(index[0]) | outputs:
                names.add(name)
                if not self._matches_stored(index, name, outputs):
                    mismatches[name].append(index)
        nondeterministic: set[str] = set()
        for name, differing in mismatches.items():
            for index in itertools.islice(itertools.cycle(differing), _MAX_RERUNS):
                if name not in nondeterministic:
                    nondeterministic.update(self._find_nondeterministic(index, fresh[index]))
            if name not in nondeterministic:
                return Findings(self._describe_difference(differing[0], name, fresh[differing[0]]), [], [])
        return Findings("", sorted(nondeterministic), sorted(names - nondeterministic))

    def _run_trials(self, indices: list[TrialIndex]) -> dict[TrialIndex, Outputs]:
        """Return the outputs of those trials at `indices` that do not raise."""
        skipped, results = np.ones_like(self._table.done), {}
        for index in indices:
            skipped[index] = False
        for block, outputs in itertools.chain.from_iterable(self._trials.work(self._seed, skipped, self._team)):
            for row, column in np.argwhere(~skipped[block.group][block.window]).tolist():
                index = block.group, block.points[row], block.replicates[column]
                results[index] = {name: np.array(array[row, column]) for name, array in outputs.items()}
        # The study reports only its own failures.
        self._error, self._trials.first_error = self._trials.first_error, None
        return dict(sorted(results.items()))

    def _matches_stored(self, index: TrialIndex, name: str, outputs: Outputs) -> bool:
        group, point, replicate = index
        array = self._table.get_outputs(group).get(name)
        if array is None or not (pair := align_outputs(array[point, replicate], outputs.get(name))):
            return array is None and _is_equal(align_outputs(None, outputs[name]))
        if array.dtype.kind not in "fc" or pair[0].shape != array.shape[2:]:
            return _is_equal(pair)
        # A value that is close to zero by chance has the rounding error of a typical one.
        sizes = abs(array[point, np.flatnonzero(self._table.done[group, point])[:_SCALE_REPLICATES]])
        scale = np.maximum(abs(pair[0]), np.median(np.where(np.isfinite(sizes), sizes, 0), 0))
        eps = self._get_epsilon(outputs.get(name, array))
        return _is_equal(pair, eps**0.5 * scale + eps**0.75 if self._is_upgrade else eps ** (2 / 3) * scale)

    def _find_nondeterministic(self, index: TrialIndex, first: Outputs) -> Iterable[str]:
        second = self._run_trials([index]).get(index, first)
        for name in first | second:
            pair, tolerance = align_outputs(first.get(name), second.get(name)), 0.0
            if pair and pair[0].dtype.kind in "fc":
                tolerance = _REORDERING_ULPS * np.finfo(pair[0].dtype).eps * abs(pair[0])
            if not _is_equal(pair, tolerance):
                yield name

    def _get_epsilon(self, array: np.ndarray) -> float:
        return max(float(np.finfo(dtype).eps) for dtype in (self._dtype, array.dtype) if dtype.kind in "fc")

    def _describe_trial(self, index: TrialIndex) -> str:
        return f"replicate {index[2]} at {self._table.grid.get_values(*index[:2])}"

    def _describe_difference(self, index: TrialIndex, name: str, outputs: Outputs) -> str:
        array = self._table.get_outputs(index[0]).get(name)
        with np.printoptions(precision=17, threshold=6, linewidth=1000):
            stored, actual = "missing" if array is None else array[index[1:]], outputs.get(name, "missing")
            return f"the output {name!r} of {self._describe_trial(index)} is {actual}, but is stored as {stored}"


def _is_equal(pair: tuple[np.ndarray, np.ndarray] | None, tolerance: np.ndarray | float = 0.0) -> bool:
    """Return whether the result of `align_outputs` is two equal arrays. NaN equals NaN."""
    if pair is None:
        return False
    first, second = pair
    is_equal = (first == second) | ((first != first) & (second != second))
    if first.dtype.kind in "fc":
        with np.errstate(invalid="ignore", over="ignore"):
            is_equal |= np.isfinite(first) & (abs(first - second) <= tolerance)
    return bool(is_equal.all())
