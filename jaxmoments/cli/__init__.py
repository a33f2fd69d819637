"""The `jaxmoments` command. NumPy and JAX load only once a command runs, so that `--help` is quick."""

from typing import Annotated

import typer

from .. import __version__
from . import demo, mixtures, signals
from .shell import OneLineErrorGroup, make_command


def _show_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"jaxmoments {__version__}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Typer takes the options of the group itself from this signature."""


app = typer.Typer(
    callback=_declare_global_options,
    cls=OneLineErrorGroup,
    help="Recover mixtures from moments or data, and signals from shifted noisy copies. Start with: jaxmoments demo",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for _task in (demo.run_demo, mixtures.run_recover, signals.run_align, signals.run_phase, signals.run_beltway):
    app.command(_task.__name__.removeprefix("run_"))(make_command(_task))

_fit = typer.Typer(cls=OneLineErrorGroup, help="Fit a mixture to data: binomial, poisson, gaussian or topics.")
for _task in (mixtures.fit_binomial, mixtures.fit_poisson, mixtures.fit_gaussian, mixtures.fit_topics):
    _fit.command(_task.__name__.removeprefix("fit_"))(make_command(_task))
app.add_typer(_fit, name="fit")
