"""Turn functions into commands, with shared options and one-line errors."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import typer
from typer.core import TyperGroup

from .options import InputError, Outputs, Source
from .report import Report, print_message


class OneLineErrorGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args or ["--help"])

    def main(self, *args: Any, **kwargs: Any) -> NoReturn:
        try:
            sys.exit(super().main(*args, **kwargs | {"standalone_mode": False}))
        except Exception as error:
            print_message(f"Error: {_format_error(error)}")
            sys.exit(getattr(error, "exit_code", 1))


def make_command(task: Callable[..., Report]) -> Callable[..., None]:
    """Return a command with the options of `task`, those of `Outputs`, and those of `Source` if `task` takes one."""
    task_options = dict(inspect.signature(task).parameters)
    source_options = inspect.signature(Source).parameters if task_options.pop("source", None) else {}
    output_options = inspect.signature(Outputs).parameters

    @functools.wraps(task)
    def run_command(**options: Any) -> None:
        from .outputs import check_outputs, write_report

        outputs = Outputs(**{name: options.pop(name) for name in output_options})
        source = Source(**{name: options.pop(name) for name in source_options}) if source_options else None
        check_outputs(outputs, [path for path in (source and source.file, *options.values()) if isinstance(path, Path)])
        messages = source.notes if source else []
        with warnings.catch_warnings(action="always", category=RuntimeWarning):
            # Warnings are deferred until the command has succeeded, so that an error is the only line.
            warnings.showwarning = lambda message, *_, **__: messages.append(f"Warning: {message}")
            warnings.filterwarnings("ignore", "Error writing persistent compilation cache")  # That costs only time.
            try:
                write_report(task(**options, source=source) if source else task(**options), outputs)
            except InputError as error:
                raise ValueError(f"{source and source.name}: {error}") from error
        for message in dict.fromkeys(messages):
            print_message(message if message.startswith("Warning: ") else f"Note: {message}")

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in {**task_options, **output_options, **source_options}.values()]
    run_command.__signature__ = inspect.Signature(parameters)  # pyright: ignore[reportAttributeAccessIssue]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _format_error(error: Exception) -> str:
    if isinstance(error, typer.TyperException):
        return error.format_message()
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    is_expected = isinstance(error, (ValueError, OSError, ModuleNotFoundError))
    return str(error) if is_expected else f"{type(error).__name__}: {error}"
