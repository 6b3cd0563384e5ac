"""The commands that need no config."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from hpctl.cli.common import Overrides, Ranks, app, on_ranks, parsed

_REPORTS, _REGISTRIES, _WORDS = 4000, 4, 120


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The run's folder.")] = Path("runs/demo"),
    overrides: Overrides = None,
    ranks: Ranks = 1,
) -> None:
    """Run the whole study on four synthetic registries."""

    changes = {"output": str(out), **parsed(overrides)}
    with on_ranks(ranks) as world:
        from hpctl.study.starters import run_demo

        run_demo(world, changes, _REPORTS, _REGISTRIES, _WORDS)


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write a commented config to start from."""
    from hpctl.study.starters import write_starter_config

    config = shlex.quote(str(write_starter_config(folder)))
    print(f"Wrote {config}. Name your table and its columns there, then: hpctl run {config}")


@app.command()
def synth(
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The folder to write.")],
    reports: Annotated[int, typer.Option(min=1, help="Reports in all.")] = _REPORTS,
    registries: Annotated[int, typer.Option(min=1, max=1000, help="Registries.")] = _REGISTRIES,
    words: Annotated[
        int, typer.Option(min=1, max=100_000, help="Rough length of a report.")
    ] = _WORDS,
    seed: Annotated[int, typer.Option(help="Another seed gives other cases.")] = 0,
) -> None:
    """Generate synthetic reports to code and to tag, with a config for each."""
    from hpctl.study.starters import write_synthetic_hospitals, write_synthetic_study

    config = shlex.quote(str(write_synthetic_study(out, reports, registries, seed, words)))
    print(f"Wrote {reports:,} synthetic reports to {out}. Run them with: hpctl run {config}")
    config = shlex.quote(str(write_synthetic_hospitals(out, seed)))
    print(f"Wrote two hospitals' synthetic reports with spans. Tag them with: hpctl run {config}")
