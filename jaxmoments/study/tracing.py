"""Cut a traced trial's work into blocks, and keep the devices and cores busy with them."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import jax
import numpy as np

from .._core.compiling import cores
from .fingerprint import compute_fingerprint
from .grid import Block, Grid
from .processes import Team
from .programs import Program
from .table import Outputs, check_outputs

# Each program takes from a tenth of a second to several seconds to compile.
MAX_PROGRAMS = 4096
# The results are held in memory.
MAX_RESULT_BYTES = 2**36
# The bytes of a block's largest array on a CPU. Smaller blocks stay in cache; larger ones repay their dispatch.
CACHED_BYTES = 2**21
# A first guess at a block's memory, in multiples of its largest array. XLA's own figure then corrects it.
_ARRAYS_ALIVE = 8
# With a checkpoint, the replicates are cut into at least this many runs, so that each is saved as it finishes.
_SAVED_RUNS = 16
# Blocks in flight on an accelerator: one runs while the other's results come back.
_ACCELERATOR_THREADS = 2
# Seconds after which the caller gets a turn though no block has finished.
_PATIENCE = 0.1


class Limits(NamedTuple):
    """What bounds a block: the bytes of a device, the caller's number of trials, and the need to save often."""

    memory: int
    chunk_size: int | None
    saving: bool


@dataclasses.dataclass
class _Plan:
    group: int
    shape: tuple[int, int]
    compiled: Any


class TracedTrial:
    """A trial that is compiled once for each group.

    Attributes:
        program_digest: of what the trial computes.
        is_pure: whether that digest determines the outputs, as it does unless the trial calls back to Python.
    """

    first_error: Exception | None = None

    def __init__(self, trial: Callable[..., Any], grid: Grid, dtype: np.dtype, limits: Limits) -> None:
        if len(grid.groups) > MAX_PROGRAMS:
            raise ValueError(
                f"The static axes of `grid` need {len(grid.groups):,} compilations, and the most is {MAX_PROGRAMS:,}. "
                "Give an axis as floats, and it is batched."
            )
        self._grid, self._dtype, self._limits = grid, dtype, limits
        self._programs = [Program.trace(trial, grid, group, dtype) for group in range(len(grid.groups))]
        known: dict[str, int] = {}
        for program in self._programs:
            check_outputs(program.ranks, grid, known)
        self.program_digest = compute_fingerprint([program.fingerprint.digest for program in self._programs]).digest
        self.is_pure = all(program.fingerprint.is_complete for program in self._programs)
        # By process count and group, so that a replay and the study share a compilation.
        self._plans: dict[tuple[int, int], _Plan] = {}

    def work(self, seed: np.ndarray, done: np.ndarray, team: Team) -> Iterator[list[tuple[Block, Outputs]]]:
        """This process's share of the trials that are not `done`, as they finish."""
        if (size := done.size * max(program.output_bytes for program in self._programs)) > MAX_RESULT_BYTES:
            raise ValueError(
                f"The results would take {size / 2**30:,.0f} GiB, and the most is {MAX_RESULT_BYTES // 2**30} GiB. "
                "Return less from `trial`, or lower `replicates`."
            )
        on_cpu = team.local[0].platform == "cpu"
        # A compiled loop keeps to one core.
        threads = -(-cores() // len(team.local)) if on_cpu else _ACCELERATOR_THREADS
        groups = [group for group in range(len(done)) if not done[group].all()]
        unplanned = [group for group in groups if (team.size, group) not in self._plans]
        self._plans |= {(team.size, plan.group): plan for plan in self._plan(unplanned, done.shape[2], team, threads)}
        plans = [self._plans[team.size, group] for group in groups]
        threads = min([threads, *(max(1, self._limits.memory // _bytes(plan.compiled)) for plan in plans)])
        jobs = [(plan, blocks) for plan in plans for blocks in _deal(plan, done[plan.group], team)]
        return _in_threads(lambda job: self._run(seed, len(team.local), *job), jobs, threads)

    def _plan(self, groups: list[int], replicates: int, team: Team, threads: int) -> list[_Plan]:
        """Compile each group, side by side, for the largest blocks that the limits allow."""
        budget, points = self._limits.memory // threads, self._grid.points

        def first_guess(group: int) -> int:
            room = min(budget // _ARRAYS_ALIVE, CACHED_BYTES if team.local[0].platform == "cpu" else budget)
            fair = -(-points * replicates // (threads * len(team.devices)))
            return self._limits.chunk_size or min(fair, room // self._programs[group].largest_array)

        def lower(group: int, most: int) -> tuple[tuple[int, int], jax.stages.Lowered]:
            shape = _block_shape(points, replicates, max(1, team.least(most)), self._limits.saving)
            return shape, self._programs[group].over_blocks(team.local, *shape).lower()

        def within_budget(plan: _Plan) -> _Plan:
            size = plan.shape[0] * plan.shape[1]
            most = team.least(size * budget // _bytes(plan.compiled))
            if most >= size or size == 1 or self._limits.chunk_size:
                return plan
            # Part of the memory may not shrink with the block, and each try is a compilation.
            shape, lowered = lower(plan.group, min(most, size // 2))
            return within_budget(_Plan(plan.group, shape, lowered.compile()))

        with ThreadPoolExecutor(cores()) as pool:
            lowerings = (lower(group, first_guess(group)) for group in groups)
            started = [(shape, pool.submit(self._in_precision, lowered.compile)) for shape, lowered in lowerings]
        return [within_budget(_Plan(g, shape, job.result())) for g, (shape, job) in zip(groups, started, strict=True)]

    def _run(self, seed: np.ndarray, devices: int, plan: _Plan, blocks: list[Block]) -> list[tuple[Block, Outputs]]:
        def filled(indices: range, length: int) -> np.ndarray:
            return np.minimum(np.arange(indices.start, indices.start + length, dtype=np.uint32), indices[-1])

        # A short block repeats its last trial, and a spare device the last block.
        full = blocks + blocks[-1:] * (devices - len(blocks))
        replicates = np.stack([filled(block.replicates, plan.shape[1]) for block in full])
        digests, values = self._grid.locate(plan.group, np.concatenate([filled(b.points, plan.shape[0]) for b in full]))
        values = [column.astype(self._dtype).reshape(devices, -1) for column in values]
        arrays = self._in_precision(plan.compiled, seed, replicates, digests.reshape(devices, -1, 2), values)
        outputs = dict(zip(self._programs[plan.group].ranks, map(np.asarray, arrays), strict=True))
        return [
            (block, {name: array[device, : block.shape[0], : block.shape[1]] for name, array in outputs.items()})
            for device, block in enumerate(blocks)
        ]

    def _in_precision(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with jax.enable_x64(self._dtype == np.float64):  # The setting is local to a thread.
            return function(*arguments)


def _bytes(compiled: Any) -> int:
    memory = compiled.memory_analysis()
    return max(1, memory.argument_size_in_bytes + memory.temp_size_in_bytes + memory.output_size_in_bytes)


def _block_shape(points: int, replicates: int, most: int, saving: bool) -> tuple[int, int]:
    """Points and replicates for up to `most` trials. Replicates come first, because they take about equally long."""

    def even(length: int, most: int) -> int:
        return -(-length // -(-length // most))

    across = even(replicates, min(most, -(-replicates // _SAVED_RUNS) if saving else replicates))
    return even(points, most // across), across


def _deal(plan: _Plan, done: np.ndarray, team: Team) -> list[list[Block]]:
    """This process's blocks that are not done, in rounds of one for each of its devices."""

    def runs(length: int, step: int) -> list[range]:
        return [range(start, min(start + step, length)) for start in range(0, length, step)]

    blocks = (Block(plan.group, *sides) for sides in itertools.product(*map(runs, done.shape, plan.shape)))
    pending = (block for block in blocks if not done[block.window].all())
    # Each group starts at the next device, in case it has fewer blocks than there are devices.
    turns = itertools.islice(itertools.cycle(team.devices), plan.group % len(team.devices), None)
    own = [block for block, device in zip(pending, turns, strict=False) if device in team.local]
    return [own[start : start + len(team.local)] for start in range(0, len(own), len(team.local))]


def _in_threads(function: Callable[[Any], list[Any]], jobs: list[Any], threads: int) -> Iterator[list[Any]]:
    """The results of the jobs as they finish. Few wait at a time, so that their results do not pile up."""
    pending, running, pool = iter(jobs), set(), ThreadPoolExecutor(threads)
    try:
        while running := running | {
            pool.submit(function, j) for j in itertools.islice(pending, 2 * threads - len(running))
        }:
            finished, running = wait(running, _PATIENCE, FIRST_COMPLETED)
            yield [result for job in finished for result in job.result()]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
