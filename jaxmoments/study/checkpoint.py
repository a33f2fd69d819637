"""Read and write a checkpoint directory.

Each `chunk-<name>-<digest>.npz` holds what `Table.pack` returns, and each `study-<digest>.json` is a record that
describes the chunks of one name. The first chunk of a run carries a copy of its record. A file appears whole or not at
all, and is never changed or removed, so writers need no lock.
"""

import hashlib
import io
import json
import os
import tempfile
import uuid
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

FORMAT, VERSION = "jaxmoments study", 2
# Hexadecimal digits of a digest in a file's name.
_NAME_DIGITS = 16

# The fields are `format`, `version`, `name` and `study`. Version 2 adds `evidence`, `labels` and `attributes`.
Record = dict[str, Any]


class Checkpoint:
    """The files of a checkpoint. Opening it writes nothing.

    Args:
        directory: it need not exist.

    Attributes:
        records: the sound records of each name.
        chunk_paths: the chunks of each name, sound or not.

    Raises:
        ValueError: if `directory` is a file, holds other files and no study, or has a newer format.
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = resolve_directory(directory)
        if self.directory.exists() and not self.directory.is_dir():
            raise create_error(directory, "is a file")
        self.records: dict[str, list[Record]] = defaultdict(list)
        self.chunk_paths: dict[str, list[Path]] = defaultdict(list)
        # One listing, because another writer may be adding its first files.
        paths = sorted(self.directory.glob("[!.]*"))
        for path in paths:
            if path.match("chunk-*-*.npz"):
                self.chunk_paths[path.name.split("-")[1]].append(path)
        damaged = [path for path in paths if path.match("study-*.json") and not self._read_record(path)]
        if paths and not self.records and not self.chunk_paths:
            raise create_error(directory, "holds other files and no study")
        for path in damaged:
            warnings.warn(f"{path} is damaged and is ignored. It can be deleted.", stacklevel=2)
        for name in self.chunk_paths:
            if damaged or name not in self.records:
                self._read_record_copies(name)

    def find_name(self, record: Record) -> str | None:
        """Return the name of the chunks that the study of `record` may resume, or None if there are none.

        Raises:
            ValueError: if the directory holds only studies with another grid, key, `paired`, `static` or `dtype`.
        """
        identity, stored = record["study"], [other for records in self.records.values() for other in records]
        matches = [other for other in stored if identity.items() <= other["study"].items()]
        if stored and not matches:
            changed = [f"`{part}`" for part in identity if stored[0]["study"].get(part) != identity[part]]
            raise create_error(self.directory, f"holds a study with a different {' and '.join(changed)}")
        # Writers that start at the same time with different trials leave several names, which must not be mixed.
        exact = [other for other in matches if other.get("evidence") == record["evidence"]]
        names = sorted({other["name"] for other in exact or matches} or self.chunk_paths)
        return max(names, key=lambda name: len(self.chunk_paths.get(name, ())), default=None)

    def check_writable(self) -> None:
        """Raise `OSError` before any work is done if it could not be saved."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=self.directory, prefix="."):
            pass

    def read_chunks(self, name: str) -> Iterator[bytes]:
        """Yield the contents of each sound chunk of `name`, and warn of the others."""
        for path in self.chunk_paths.get(name, ()):
            if contents := _read_chunk(path):
                yield contents
            else:
                warnings.warn(f"{path} is damaged, so its trials count as unfinished. It can be deleted.", stacklevel=2)

    def write_chunk(self, record: Record, contents: bytes, *, is_first: bool) -> None:
        """Add a chunk. The record is written with the first, so a trial that has never run can still be edited."""
        if is_first:
            encoded = json.dumps(record, indent=1).encode()
            self._write_file("study", f"{compute_digest(record)}.json", encoded)
            buffer = io.BytesIO(contents)
            with zipfile.ZipFile(buffer, "a") as archive, archive.open("record.npy", "w") as member:
                np.save(member, np.array(encoded))
            contents = buffer.getvalue()
        self._write_file(f"chunk-{record['name']}", f"{compute_digest(contents)}.npz", contents)

    def _read_record(self, path: Path) -> bool:
        """Add the record at `path` if it matches the digest in its name, and return whether it does."""
        try:
            record = json.loads(path.read_bytes())
        except ValueError:
            return False
        if is_sound := path.stem.endswith(compute_digest(record)):
            self._add_record(record)
        return is_sound

    def _read_record_copies(self, name: str) -> None:
        for contents in filter(None, map(_read_chunk, self.chunk_paths[name])):
            with open_chunk(contents) as chunk:
                if "record" in chunk:
                    self._add_record(json.loads(chunk["record"].item()))

    def _add_record(self, record: Record) -> None:
        if record["version"] > VERSION:
            reason = f"is in version {record['version']} of the format, and this jaxmoments reads up to {VERSION}"
            raise create_error(self.directory, reason)
        self.records[record["name"]].append(record)

    def _write_file(self, prefix: str, suffix: str, contents: bytes) -> None:
        unique = uuid.uuid4().hex
        path, temporary = self.directory / f"{prefix}-{suffix}", self.directory / f".{unique}.partial"
        if path.exists():
            if path.read_bytes() == contents:
                return
            path = self.directory / f"{prefix}-{unique}-{suffix}"  # The damaged file is kept.
        try:
            with temporary.open("xb") as file:
                file.write(contents)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def resolve_directory(directory: str | os.PathLike[str]) -> Path:
    """Return an absolute path, which stays valid if a trial changes the working directory."""
    return Path(directory).expanduser().absolute()


def create_error(directory: str | os.PathLike[str], reason: str) -> ValueError:
    """Return the error for a checkpoint that cannot be used. `reason` completes a sentence about the checkpoint."""
    return ValueError(
        f"The checkpoint {resolve_directory(directory)} {reason}. It is untouched. "
        "Give `checkpoint` a new directory. `study.load` reads the trials that a checkpoint holds."
    )


def open_chunk(contents: bytes) -> Any:
    """Return a context manager for the arrays of a chunk."""
    return np.load(io.BytesIO(contents), allow_pickle=False)


def compute_digest(contents: Any) -> str:
    """Return the digest of bytes or of a JSON value, as it appears in a file's name."""
    data = contents if isinstance(contents, bytes) else json.dumps(contents, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:_NAME_DIGITS]


def _read_chunk(path: Path) -> bytes | None:
    contents = path.read_bytes()
    return contents if path.stem.endswith(compute_digest(contents)) else None
