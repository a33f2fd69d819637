"""Run the benchmark cases and print a Markdown table for each."""

import argparse
import json
import os
import platform
import re
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import jax

from .harness import Options
from .page import page, section, update_page

# Each lists its own cases, by name, in `CASES`, and is a section of the page.
_MODULES = ("line", "space", "transport", "models", "topics", "mra", "sparse", "study", "command", "gpu")
CASES = {name: case for module in _MODULES for name, case in import_module(f".{module}", __package__).CASES.items()}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--case", nargs="+", choices=CASES, default=list(CASES), help="default: all")
    parser.add_argument("--k", "-k", nargs="+", type=int, help="numbers of spikes; default: those of the targets")
    parser.add_argument("--size", type=int, help="problems or observations; default: those of the targets")
    parser.add_argument("--dtype", choices=["float64", "float32"], default="float64")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--json", nargs="?", const="-", metavar="FILE", help="write JSON to FILE or standard output")
    parser.add_argument("--page", type=Path, metavar="FILE", help="write the figures and their method to FILE")
    arguments = parser.parse_args(argv)
    options = Options(arguments.k and tuple(arguments.k), arguments.size, arguments.dtype, arguments.device)
    if arguments.page and options != Options():
        parser.error("--page describes the cases at their defaults, so it takes no option but --case and --json")
    try:
        options.apply()
    except RuntimeError:
        parser.error(f"JAX finds no {options.device}")

    stream = sys.stderr if arguments.json == "-" else sys.stdout
    report: dict[str, Any] = {"machine": _machine(options), "options": vars(options), "cases": {}, "seconds": {}}
    print(report["machine"], file=stream)
    results = []
    for name in arguments.case:
        start = time.perf_counter()
        rows = list(CASES[name](options))
        jax.clear_caches()
        results.append((name, CASES[name], rows))
        report["cases"][name] = [{**row.figures, "targets": row.targets, "misses": row.misses()} for row in rows]
        report["seconds"][name] = time.perf_counter() - start
        print(f"\n{section(*results[-1])}\n\nThis took {report['seconds'][name]:.0f} s.", file=stream, flush=True)
        # After each case, so that an interrupted run keeps what it has measured.
        if arguments.json not in (None, "-"):
            Path(arguments.json).write_text(json.dumps(report, indent=1))
    if arguments.json == "-":
        print(json.dumps(report, indent=1))
    if arguments.page and arguments.case != list(CASES):
        arguments.page.write_text(update_page(arguments.page.read_text("utf-8"), report["machine"], results), "utf-8")
    elif arguments.page:
        arguments.page.write_text(page(report["machine"], sum(report["seconds"].values()) / 60, results), "utf-8")


def _machine(options: Options) -> dict[str, Any]:
    described = Path("/proc/cpuinfo").read_text()
    facts = re.findall(r"^model name\s*: (.*)", described, re.MULTILINE)[:1] or [platform.machine()]
    facts += [name for flag, name in (("avx512f", "AVX-512"), ("avx2", "AVX2")) if flag in described.split()][:1]
    return {
        "device": jax.devices(options.device)[0].device_kind,
        "processor": ", ".join(facts),
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        "jax": jax.__version__,
    }


if __name__ == "__main__":
    main()
