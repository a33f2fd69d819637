"""Print a report, and save it to files that appear only when they are complete."""

import contextlib
import csv
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rich import box, console, table

from .._core.extras import needs_extra
from .options import Outputs
from .report import Report, escape_control_characters

_SUFFIXES = {"--output": (".csv", ".tsv", ".json", ".npy", ".npz"), "--plot": (".png", ".pdf", ".svg", ".jpg")}
_CONSOLE_WIDTH = 10_000  # Wider than any table, so that no number is wrapped or truncated.


def check_outputs(outputs: Outputs, inputs: list[Path]) -> None:
    """Raise, before the work starts, for an output file that cannot be written or that is one of `inputs`."""
    for option, path in zip(_SUFFIXES, (outputs.output, outputs.plot), strict=True):
        if path is None:
            continue
        if path.suffix.lower() not in _SUFFIXES[option]:
            raise ValueError(f"{option} {path}: the name must end in one of {', '.join(_SUFFIXES[option])}.")
        if any(_is_same_file(path, source) for source in inputs):
            raise ValueError(f"{path} is the input. Choose another name for the output.")
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            raise ValueError(f"{path} cannot be written: it is read-only, or is not a file.")
        with _make_temporary_path(path) as temporary:
            temporary.touch()
    if outputs.plot:
        with needs_extra("plot"):
            import matplotlib
        matplotlib.use("agg")


def write_report(report: Report, outputs: Outputs) -> None:
    """Save the report's files, none of which replaces an old one until all are written, and then print it."""
    with contextlib.ExitStack() as stack:
        temporaries = {}
        for path in filter(None, (outputs.output, outputs.plot)):
            temporary = temporaries[path.resolve()] = stack.enter_context(_make_temporary_path(path))
            _write_file(report, temporary)
        for target, temporary in temporaries.items():
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
    text = _format_json(report) if outputs.json else _format_text(report)
    # A console in a legacy encoding lacks some characters of a corpus.
    print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), end="", flush=True)


def _is_same_file(path: Path, source: Path) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samestat(path.stat(), os.stat(sys.stdin.fileno() if str(source) == "-" else source))
    return False


@contextlib.contextmanager
def _make_temporary_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path on the same file system as `path`, where a rename is atomic."""
    try:
        with tempfile.TemporaryDirectory(dir=path.resolve().parent, prefix=".jaxmoments-") as directory:
            yield Path(directory, path.name.lower())
    except OSError as error:
        raise OSError(f"{path} cannot be written: {error.strerror or error}.") from error


def _format_text(report: Report) -> str:
    from .._core.display import Table, as_text

    scalars = {name: np.asarray(value)[()] for name, value in report.fields.items() if not np.ndim(value)}
    shown = Table({name: column for name, column in report.table.items() if name not in scalars})
    header, *rows = ([escape_control_characters(cell) for cell in row] for row in shown.excerpt())
    grid = table.Table(box=box.SIMPLE_HEAD)
    for name, column in zip(header, zip(*rows, strict=True), strict=False):
        grid.add_column(name, justify="left" if any(" " in cell for cell in column) else "right")
    for row in rows:
        grid.add_row(*row)
    footer = [*(f"{name}: {as_text(value)}" for name, value in scalars.items()), *report.remarks]
    footer += ["The table is abridged. --output saves it whole."] * shown.is_abridged
    heading, *footer = map(escape_control_characters, [report.heading, *footer])
    terminal = console.Console(width=_CONSOLE_WIDTH, markup=False, emoji=False, highlight=False)
    with terminal.capture() as capture:
        terminal.print(console.Group(heading, *[grid] * bool(rows), *footer))
    return "".join(line.rstrip() + "\n" for line in capture.get().splitlines())


def _format_json(report: Report) -> str:
    arrays = {name: np.asarray(value) for name, value in report.fields.items()}
    masked = {name: np.ma.masked_invalid(array) if array.dtype.kind == "f" else array for name, array in arrays.items()}
    return json.dumps({name: array.tolist() for name, array in masked.items()}, allow_nan=False) + "\n"


def _escape_formula(text: str) -> str:
    text = escape_control_characters(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _write_file(report: Report, path: Path) -> None:
    if path.suffix in (".csv", ".tsv"):
        columns = [c.tolist() if c.dtype.kind in "biuf" else map(_escape_formula, c) for c in report.table.values()]
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter="," if path.suffix == ".csv" else "\t", lineterminator="\n")
            writer.writerow(map(_escape_formula, report.table))
            writer.writerows(zip(*columns, strict=True))
    elif path.suffix == ".json":
        path.write_text(_format_json(report), "utf-8")
    elif path.suffix == ".npy":
        numeric = [column for column in report.table.values() if column.dtype.kind in "biuf"]
        np.save(path, report.fields["signal"] if "signal" in report.fields else np.column_stack(numeric))
    elif path.suffix == ".npz":  # Arrays of objects become strings, or they would be pickled.
        arrays = {name: np.asarray(value) for name, value in report.fields.items()}
        np.savez(path, allow_pickle=False, **{key: a.astype(str) if a.dtype == "O" else a for key, a in arrays.items()})
    else:
        report.draw().figure.savefig(path, dpi=150)
