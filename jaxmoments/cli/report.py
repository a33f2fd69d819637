"""What a command tells the user: its report, and messages and progress on standard error."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import typer


class Report(NamedTuple):
    heading: str
    table: Any  # The library's `Table`, for the terminal and for CSV.
    fields: dict[str, Any]  # Arrays and scalars, for JSON and `.npz`. The terminal shows the scalars below the table.
    draw: Callable[[], Any]  # Plots the result, and returns the matplotlib axes.
    remarks: Sequence[str] = ()


def get_fields(result: Any, *names: str) -> dict[str, Any]:
    """Return the attributes `names` of `result`, with `status` by name."""
    from .._core.display import status_names

    return {name: status_names(result.status) if name == "status" else getattr(result, name) for name in names}


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_list(items: Sequence[Any]) -> str:
    """Return `items` separated by commas, without the middle of a long list."""
    shown = items if len(items) <= 12 else [*items[:10], "...", f"{items[-1]} ({len(items):,} in all)"]
    return ", ".join(map(str, shown))


def escape_control_characters(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_message(message: str) -> None:
    """Write `message` as one line on standard error."""
    typer.echo(escape_control_characters(" ".join(line.strip() for line in message.splitlines())), err=True)


@contextlib.contextmanager
def show_spinner(description: str) -> Iterator[None]:
    """Show a spinner and the elapsed time, if standard error is a terminal."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    console, columns = Console(stderr=True), (SpinnerColumn(), description, TimeElapsedColumn())
    console.quiet = not console.is_terminal  # Some versions of rich print an empty line for a disabled spinner.
    with Progress(*columns, console=console, disable=not console.is_terminal, transient=True) as progress:
        progress.add_task(description)
        yield
