"""The application, and the options that its commands share."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from hpctl.inputs import check_outputs, factory_file, protecting
from hpctl.version import __version__

if TYPE_CHECKING:
    from hpctl.parallel.group import Group

OUTPUTS = ("out", "rejects", "merge", "folder", "exchange")
_FIRST = [
    "demo",
    "init",
    "synth",
    "show",
    "run",
    "prepare",
    "train",
    "evaluate",
    "report",
    "predict",
]


class _InOrderOfUse(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(dict.fromkeys([*_FIRST, *self.commands]))


def _keeping_inputs(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded(**arguments: Any) -> None:
        inputs: list[Path] = []
        outputs: list[Path] = []
        for name, given in arguments.items():
            values = given if isinstance(given, list) else [given]
            paths = outputs if name in OUTPUTS else inputs
            paths += [value for value in values if isinstance(value, Path)]
        with protecting(*inputs, factory_file(arguments.get("factory") or "")):
            check_outputs(*outputs)
            command(**arguments)

    return guarded


class Commands(typer.Typer):
    """Commands that never write over an input: a factory, or any path not named in `OUTPUTS`."""

    def command(self, *arguments: Any, **settings: Any) -> Callable[[Any], Any]:
        register = super().command(*arguments, **settings)
        return lambda command: register(_keeping_inputs(command))


# Typer's own tracebacks can show local variables, which may hold report text.
app = Commands(
    cls=_InOrderOfUse, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)

ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="The study's YAML file.")]
Bundle = Annotated[Path, typer.Argument(metavar="MODEL", help="A bundle, from a run's models/.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=YAML", help="Override a dotted config key. Repeatable."),
]
Ranks = Annotated[
    int,
    typer.Option(
        "-n",
        "--ranks",
        min=1,
        help="Start this many local ranks. Not needed under mpiexec or srun.",
    ),
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"hpctl {__version__}")
        raise typer.Exit


@app.callback()
def _hpctl(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Train models on pathology reports across registries, without moving the reports."""


def parsed(overrides: list[str] | None) -> dict[str, object]:
    from hpctl.config.load import parse_overrides

    return parse_overrides(overrides or [])


def on_ranks(ranks: int) -> AbstractContextManager[Group]:
    """Join the job's ranks, first starting this command on ``ranks`` of them if there is no job."""
    from hpctl.parallel.job import job, under_launcher
    from hpctl.parallel.launch import become_launcher

    if ranks > 1 and not under_launcher():
        become_launcher(ranks, sys.argv[1:])
    return job()
