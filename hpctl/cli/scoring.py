"""The commands that score: predictions against the truth, and annotators against each other."""

from __future__ import annotations

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from hpctl.cli.common import Ranks, app, on_ranks


class Unit(str, Enum):
    case = "case"
    report = "report"


@app.command()
def score(
    predictions: Annotated[
        list[Path],
        typer.Argument(
            help="CSV with TASK_true and TASK_pred, and optionally id, case and registry."
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(help="Also write the scores, as in results.csv.")
    ] = None,
    truth: Annotated[
        Path | None,
        typer.Option(help="For predicted spans: CSV of the true id, type, start and end."),
    ] = None,
    resamples: Annotated[
        int, typer.Option(min=1, max=1_000_000, help="Bootstrap resamples.")
    ] = 1000,
    unit: Annotated[Unit, typer.Option(help="What is resampled.")] = Unit.case,
    seed: Annotated[int, typer.Option(help="Seeds the bootstrap.")] = 0,
    ranks: Ranks = 1,
) -> None:
    """Give F1 with 95% intervals for any predictions file, and paired differences for several."""
    with on_ranks(ranks) as world:
        from hpctl.config.schema import Evaluate
        from hpctl.study.score import score_files

        score_files(
            world, predictions, Evaluate(resamples=resamples, unit=unit.value), seed, out, truth
        )


@app.command()
def agreement(
    folders: Annotated[
        list[Path], typer.Argument(help="Each annotator's BRAT folder, of the same reports.")
    ],
    merge: Annotated[
        Path | None, typer.Option(help="Write the majority's spans to this new folder.")
    ] = None,
) -> None:
    """Give Cohen's and Fleiss' kappa between annotators, and merge their spans by majority."""
    from hpctl.evaluation.kappa import measure_agreement, merge_by_majority
    from hpctl.report.tables import kappa_table
    from hpctl.report.terminal import print_tables

    print_tables([kappa_table(measure_agreement(folders))])
    if merge:
        merged = merge_by_majority(folders, merge)
        print(
            f"\nWrote {merged.reports:,} reports to {merge}: {merged.kept:,} spans kept, "
            f"{merged.tied:,} tied and {merged.outvoted:,} outvoted."
        )
        for change, count in merged.changes.items():
            print(f"  {count:,} {change}")
