"""The command.

Each run is a new process, on a file that the case writes. A first run has an empty compilation cache, and a
second finds the programs that the first one left.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxmoments as jm
from jaxmoments.cli.files.layout import load_table
from jaxmoments.cli.options import Source

from .harness import Options, Row, in_new_process, peak_growth, race

HELP_SECONDS = 0.5
MAX_READER_GAP = 2
# Writing text is slower than reading it, so a long file repeats a shorter one.
_REPEATS = 20
_SCRIPT = "import jax, numpy as np, jaxmoments as jm; jax.config.update('jax_enable_x64', True); {}"


def time_tiny_files(_: Options) -> Iterator[Row]:
    """Wall seconds of each command on a file of a few hundred numbers at most. The floor is a process that only imports
    JAX. The target for `--help` is 0.5 s.
    """
    rng = np.random.default_rng(0)
    signal = np.zeros(16)
    signal[[0, 3, 7]] = 1, 2, 1.5
    files = {
        "recover": [[1, 0.5, 0.34, 0.26]] * 3,
        "beltway": [1, 2, 3],
        "phase --sparsity 3": abs(np.fft.fft(signal)) ** 2,
        "align": [np.roll([2, 1, 0, -1, 0], shift) for shift in rng.integers(5, size=30)] + rng.normal(0, 0.5, (30, 5)),
        "fit binomial -k 2 --trials 12": rng.binomial(12, rng.choice([0.3, 0.7], 200)),
        "fit poisson -k 2": rng.poisson(rng.choice([3, 9], 200)),
        "fit gaussian -k 2": rng.normal(rng.choice([0, 4], 200)),
        "fit topics -k 2": rng.multinomial(30, rng.dirichlet(np.ones(8), 2)[rng.integers(2, size=40)]),
    }
    with tempfile.TemporaryDirectory() as directory:
        yield Row({"command": "the floor"} | _time_two_runs(Path(directory), "-c", "import jax"))
    for line, table in ({"--help": None, "fit binomial --help": None, "demo": None} | files).items():
        with tempfile.TemporaryDirectory() as directory:
            name = [] if table is None else [_save_table(Path(directory, "input.csv"), table).name]
            seconds = _time_two_runs(Path(directory), "-m", "jaxmoments", *line.split(), *name)
        targets = dict.fromkeys(seconds, ("<=", HELP_SECONDS)) if "--help" in line else {}
        yield Row({"command": f"`{line}`"} | seconds, targets)


def time_large_files(options: Options) -> Iterator[Row]:
    """Wall seconds on large files, beside a script that loads the same file with NumPy and calls the library directly.
    The script shares the second run's cache, and the gap is that run's time over the script's.
    """
    rng, size = np.random.default_rng(0), options.size or 1_000_003
    locations, weights = rng.random((size, 3, 1)), rng.dirichlet(np.ones(3), size)
    jobs = {
        "recover input.npy --support 0 1 --output result.npz": (
            np.einsum("nk,nkt->nt", weights, locations ** np.arange(6)),
            "jm.recover(np.load('input.npy'), support=(0, 1))",
        ),
        "fit gaussian input.csv -k 3": (
            rng.normal(rng.choice([0, 3, 7], size)),
            "jm.fit(np.loadtxt('input.csv'), jm.Gaussian(), 3)",
        ),
    }
    for line, (table, call) in jobs.items():
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            _save_table(directory / next(word for word in line.split() if word.startswith("input")), table)
            seconds = _time_two_runs(directory, "-m", "jaxmoments", *line.split())
            script = _time_run(directory, "-c", _SCRIPT.format(f"jax.block_until_ready({call})"))
        figures = {"command": f"`{line}`", "input": _format_shape(table.shape)} | seconds
        yield Row(figures | {"script s": script, "gap": seconds["second run s"] / script})


def time_reader(options: Options) -> Iterator[Row]:
    """Warm seconds to read a table and check it, and the memory that this adds, beside `numpy.loadtxt`, which is told
    the delimiter and the columns. The target for the gap is 2.
    """
    yield from in_new_process(_compare_readers, options)


def _compare_readers(options: Options) -> list[Row]:
    rng, size, rows = np.random.default_rng(0), options.size or 10**6, []
    forms = {
        "one column, ten digits": ((size, 1), "%.10g", {"ndmin": 2}),
        "CSV, four decimals": ((size, 2), "%.4f,%.4f", {"delimiter": ","}),
        "wide CSV, four decimals": ((size // 10, 41), ",".join(["%.4f"] * 41), {"delimiter": ","}),
        "`savetxt` defaults": ((size // 10, 41), "%.18e", {}),
        "CSV with a column of labels": ((size, 2), "site,%.4f,%.4f", {"delimiter": ",", "usecols": (1, 2)}),
    }
    for form, (shape, row_format, loadtxt_options) in forms.items():
        with tempfile.TemporaryDirectory() as directory:
            np.savetxt(
                path := Path(directory, "input.csv"), rng.normal(size=(shape[0] // _REPEATS, shape[1])), row_format
            )
            path.write_bytes(_REPEATS * path.read_bytes())
            readers = {"reader": partial(_read_values, path), "loadtxt": partial(np.loadtxt, path, **loadtxt_options)}
            seconds = race(readers, 3, 1)
            (ours, table), (theirs, expected) = map(_measure_peak, readers.values())
            np.testing.assert_array_equal(table, expected)
            figures = {"file": form, "cells": _format_shape(shape), "file MB": path.stat().st_size / 1e6}
        figures |= {f"{name} s": time for name, time in seconds.items()} | {
            "gap": seconds["reader"] / seconds["loadtxt"]
        }
        rows.append(
            Row(figures | {"reader MB": ours / 1e6, "loadtxt MB": theirs / 1e6}, {"gap": ("<=", MAX_READER_GAP)})
        )
    return rows


def _measure_peak(function: Callable[[], Any]) -> tuple[int, Any]:
    ctypes.CDLL(None).malloc_trim(0)  # Or the call would reuse the pages of the one before.
    return peak_growth(function)


def _read_values(path: Path) -> np.ndarray:
    table = load_table(Source(path))
    return table.read_observations(table.select_columns())


def _save_table(path: Path, table: Any) -> Path:
    if path.suffix == ".npy":
        np.save(path, table)
    else:
        np.savetxt(path, table, "%.10g", ",")
    return path


def _format_shape(shape: tuple[int, ...]) -> str:
    return " × ".join(f"{side:,}" for side in shape)


def _time_two_runs(directory: Path, *arguments: str) -> dict[str, float]:
    return {f"{turn} run s": _time_run(directory, *arguments) for turn in ("first", "second")}


def _time_run(directory: Path, *arguments: str) -> float:
    """Wall seconds of Python with these arguments, in `directory`, which also holds its cache."""
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(directory / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "PYTHONPATH": str(Path(jm.__file__).parents[1]),
    }
    start = time.perf_counter()
    result = subprocess.run(
        [sys.executable, *arguments], cwd=directory, env=environment, capture_output=True, text=True
    )
    if result.returncode:
        raise RuntimeError(result.stderr)
    return time.perf_counter() - start


CASES = {"command-tiny": time_tiny_files, "command-large": time_large_files, "command-reader": time_reader}
