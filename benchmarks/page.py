"""Write the figures of a run as Markdown. The words come from the docstrings of the cases and their modules."""

import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .harness import Cost, Row

_SECTION = re.compile(r"^### `(?P<name>[^`]+)`.*?(?=\n\n##|\n\Z)", re.MULTILINE | re.DOTALL)
MACHINE = "{cores} cores ({processor}), with Python {python} and JAX {jax}"
INTRODUCTION = """\
# Benchmarks

The first command below writes this page in {minutes:.0f} minutes. Unless a case names another machine, it ran
in float64 on {machine}. No GPU has been timed.

```sh
python3 run.py benchmarks --page docs/benchmarks.md
python3 run.py benchmarks --case plane-speed   # one case; `--help` lists all, and `--page` rewrites its section
```

`--k`, `--size`, `--dtype`, `--device` and `--json` change a run. `phase-crystals` and `topics-bbc` are skipped unless
`JAXMOMENTS_DATA` names a folder that holds their public data, as `phase/data100E` and so on, and `text/bbc_news.tsv`.

Times are warm medians unless they are first calls, for which nothing is cached. Contenders take turns on the same
input. Times and ratios can vary by a third or more between runs on this shared host.
A figure that misses its target is **bold**.

The `*-survey` cases call the public functions directly on NumPy arrays, at sizes that they were not tuned on. The main
solvers also run under `jit`, `jit(vmap)` and `jit(grad)`, and in `study.run`, which also draws the data. An empty cell
was not timed. A cell is the warm time, then the first call and the memory that a warm call adds. A function of one data
set is given three under `vmap` and in a study, and the warm time is for one. The gap is the direct call's time over the
baseline's. "A copy" is the time to copy the input and the result, a bound from memory bandwidth.
"""


def page(machine: dict[str, Any], minutes: float, results: Iterable[tuple[str, Callable[..., Any], list[Row]]]) -> str:
    """The whole page, from each case's name, function and rows."""
    parts, previous = [], None
    for name, case, rows in results:
        if (module := inspect.getmodule(case)) is not previous:
            title, _, words = (inspect.getdoc(module) or "").partition("\n")
            parts += [f"## {title.removesuffix('.')}", words.strip()]
            previous = module
        parts.append(section(name, case, rows))
    body = "\n\n".join(filter(None, parts))
    introduction = INTRODUCTION.format(minutes=minutes, machine=MACHINE.format(**machine))
    return f"{introduction}\n{_list_misses(body)}\n\n{body}\n"


def update_page(
    text: str, machine: dict[str, Any], results: Iterable[tuple[str, Callable[..., Any], list[Row]]]
) -> str:
    """Return the page `text` with the sections of `results` replaced. Each names the machine that it ran on."""
    sections = {match["name"]: match[0] for match in _SECTION.finditer(text)}
    for name, case, rows in results:
        text = text.replace(sections[name], f"{section(name, case, rows)}\n\nMeasured on {MACHINE.format(**machine)}.")
    return re.sub(r"^(Cases with a miss|Every target is met).*", _list_misses(text), text, count=1, flags=re.MULTILINE)


def _list_misses(text: str) -> str:
    links = [f"[`{match['name']}`](#{match['name']})" for match in _SECTION.finditer(text) if "| **" in match[0]]
    return f"Cases with a miss: {', '.join(links)}." if links else "Every target is met."


def section(name: str, case: Callable[..., Any], rows: list[Row]) -> str:
    """One case: its name, its method and its table."""
    named = dict.fromkeys(column for row in rows for column in row.figures)
    columns = [column for column in named if any(row.figures.get(column, "") != "" for row in rows)]
    lines = [columns, ["---"] * len(columns), *([_cell(row, column) for column in columns] for row in rows)]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else "Skipped."
    return f"### `{name}`\n\n{inspect.getdoc(case)}\n\n{table}"


def _cell(row: Row, column: str) -> str:
    text = _text(row.figures.get(column, ""))
    return f"**{text}**" if column in row.misses() else text


def _text(value: Any) -> str:
    if isinstance(value, Cost):
        return f"{_duration(value.warm)} ({value.first:.1f} s, {value.peak / 1e6:,.0f} MB)"
    if isinstance(value, float):
        return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    return f"{value:,}" if type(value) is int else str(value)


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{_text(scale * seconds)} {unit}"
