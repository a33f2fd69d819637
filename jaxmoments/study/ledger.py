"""Pass finished trials on to the checkpoint and to the other processes."""

import io
import itertools
import json
import os
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._core.progress import Bar
from .checkpoint import FORMAT, VERSION, Checkpoint, Record, compute_digest, create_error, open_chunk
from .grid import Block
from .processes import Team
from .table import Outputs, Table

# Results are passed on after this share of the time so far, within these bounds in seconds. A kill loses that much.
_SHARE_AT_RISK, _SOONEST, _LATEST = 0.05, 0.1, 30.0


class Ledger:
    """Fills a table from a checkpoint, and then from the work of every process. Only the first uses the files."""

    def __init__(self, table: Table, team: Team) -> None:
        self._table, self._team = table, team
        self._unshared: list[Block] = []
        self._checkpoint: Checkpoint | None = None
        self._record: Record = {}
        self._has_saved = False

    def agree(self, identity: dict[str, Any]) -> None:
        """Raise unless every process runs the study that `identity` describes."""
        first, *others = map(json.loads, self._team.share(json.dumps(identity).encode()))
        for part in identity:
            if any(other[part] != first[part] for other in others):
                raise ValueError(f"Every process must give `study.run` the same `{part}`. It divides the work itself.")

    def resume(self, directory: str | os.PathLike[str], description: Record) -> list[dict[str, Any]]:
        """Read the trials in `directory`, and save there those that `collect` receives.

        Args:
            description: a record's fields, apart from its format and name.

        Returns:
            The `evidence` of each record of those trials.
        """
        error, history, chunks = "", [], iter(())
        if self._team.rank == 0:
            try:
                self._checkpoint = checkpoint = Checkpoint(directory)
                name = checkpoint.find_name(description)
                name = name or compute_digest([description["study"], description["evidence"]])
                self._record = {"format": FORMAT, "version": VERSION, "name": name} | description
                history = [record["evidence"] for record in checkpoint.records.get(name, ()) if "evidence" in record]
                chunks = checkpoint.read_chunks(name)
            except ValueError as cause:
                error = str(cause)
        error, history = json.loads(self._team.share(json.dumps([error, history]).encode())[0])
        if error:
            raise ValueError(error)
        try:
            while chunk := self._team.share(next(chunks, b""))[0]:
                self._take(chunk)
        except IndexError as cause:  # Only without a sound record.
            raise create_error(directory, "holds a study with a different `grid`") from cause
        if self._checkpoint and not self._table.done.all():
            self._checkpoint.check_writable()
        return history

    def collect(self, work: Iterable[list[tuple[Block, Outputs]]]) -> None:
        """Record this process's `work` as it finishes, and return when every process has finished."""
        bar, completed = Bar("Running trials", self._table.done.size), int(np.count_nonzero(self._table.done))
        start = last = time.monotonic()
        try:
            for finished in work:
                for block, outputs in finished:
                    self._table.write(block, outputs)
                    self._unshared.append(block)
                    completed += self._team.size * block.shape[0] * block.shape[1]
                bar.update(min(completed, self._table.done.size - 1))
                if (now := time.monotonic()) - last > min(max(_SHARE_AT_RISK * (now - start), _SOONEST), _LATEST):
                    self._pass_on(finished=False)
                    last = time.monotonic()
            while not self._pass_on(finished=True):
                pass
        finally:
            bar.close()
            # After an error the other processes are out of step, and only this one's work can be kept.
            for chunk in self._pack():
                self._save(chunk)

    def _pass_on(self, *, finished: bool) -> bool:
        """Exchange and save what is new, and say whether every process has finished."""
        chunks = iter(self._pack())
        while any(shared := self._team.share(next(chunks, b""))):
            for rank, chunk in enumerate(shared):
                self._save(chunk)
                if chunk and rank != self._team.rank:
                    self._take(chunk)
        return bool(self._team.least(finished))

    def _pack(self) -> list[bytes]:
        blocks, self._unshared = self._unshared, []
        if self._team.size == 1 and not self._checkpoint:
            return []
        chunks = []
        for _, group in itertools.groupby(sorted(blocks, key=lambda block: block.group), lambda block: block.group):
            np.savez(buffer := io.BytesIO(), allow_pickle=False, **self._table.pack(list(group)))
            chunks.append(buffer.getvalue())
        return chunks

    def _save(self, chunk: bytes) -> None:
        if chunk and self._checkpoint:
            self._checkpoint.write_chunk(self._record, chunk, is_first=not self._has_saved)
            self._has_saved = True

    def _take(self, chunk: bytes) -> None:
        with open_chunk(chunk) as packed:
            self._table.unpack(packed)
