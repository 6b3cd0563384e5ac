"""The commands that use a bundle."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from hpctl.cli.common import Bundle, Ranks, app, on_ranks

_CLASSIFIER, _TAGGER = "For a classifier", "For a tagger"

Input = Annotated[Path, typer.Argument(metavar="INPUT", help="A file or folder of reports.")]
IdColumn = Annotated[str | None, typer.Option(help="By default report_id, or else id.")]
TextColumn = Annotated[str, typer.Option(help="The column that holds the report.")]
CaseColumn = Annotated[str | None, typer.Option(help="The column that identifies a case.")]
Format = Annotated[str | None, typer.Option(help="As data.format. By default it is detected.")]


@app.command()
def predict(
    model: Bundle,
    reports: Input,
    out: Annotated[Path, typer.Option(help="The CSV or xlsx file to write.")],
    id_column: IdColumn = None,
    text_column: TextColumn = "text",
    case_column: CaseColumn = None,
    format: Format = None,
    rejects: Annotated[Path | None, typer.Option(help="List bad records here, and go on.")] = None,
    registry: Annotated[
        str | None, typer.Option(help="Whose reports these are, for its spelling of codes.")
    ] = None,
    top_k: Annotated[int, typer.Option(help="Codes a task.", rich_help_panel=_CLASSIFIER)] = 1,
    phrases: Annotated[
        bool,
        typer.Option("--phrases", help="Add what drove each answer.", rich_help_panel=_CLASSIFIER),
    ] = False,
    by_case: Annotated[
        bool, typer.Option("--by-case", help="One row a case.", rich_help_panel=_CLASSIFIER)
    ] = False,
    combinations: Annotated[
        Path | None,
        typer.Option(
            help="A table of valid sites and histologies to keep to.", rich_help_panel=_CLASSIFIER
        ),
    ] = None,
    values: Annotated[
        bool,
        typer.Option(
            "--values", help="One row of nine variables a report.", rich_help_panel=_TAGGER
        ),
    ] = False,
    device: Annotated[str, typer.Option(help="A torch device.")] = "auto",
    ranks: Ranks = 1,
) -> None:
    """Code or tag new reports. It needs only the bundle."""
    from hpctl.config.data import Data
    from hpctl.config.load import validated

    columns = {"id": id_column, "text": text_column, "case": case_column}
    data = validated(
        Data, {"reports": reports, "columns": columns, "format": format}, "hpctl predict"
    )
    with on_ranks(ranks) as world:
        from hpctl.predicting.files import Options, predict_file

        options = Options(
            data.columns,
            data.format,
            rejects,
            device,
            registry,
            top_k,
            phrases,
            by_case,
            combinations,
            values,
        )
        predict_file(world, model, reports, out, options)


@app.command()
def calibrate(
    model: Bundle,
    reports: Input,
    out: Annotated[Path, typer.Option(help="The new bundle's folder.")],
    id_column: IdColumn = None,
    text_column: TextColumn = "text",
    case_column: CaseColumn = None,
    format: Format = None,
    labels: Annotated[
        Path | None, typer.Option(help="A second file with the labels, joined by case.")
    ] = None,
    derive: Annotated[
        list[str] | None, typer.Option(metavar="TASK=COLUMN", help="As data.derive. Repeatable.")
    ] = None,
    target: Annotated[
        float, typer.Option(help="The accuracy that autocoded answers must reach.")
    ] = 0.97,
    assurance: Annotated[float, typer.Option(help="The probability that they truly do.")] = 0.9,
) -> None:
    """Set a classifier's autocoding thresholds on labelled reports that it has not trained on."""
    from hpctl.config.load import validated
    from hpctl.config.schema import Autocode
    from hpctl.predicting.recalibrate import recalibrate

    settings = validated(Autocode, {"target": target, "assurance": assurance}, "hpctl calibrate")
    data = {
        "reports": reports,
        "format": format,
        "columns": {"id": id_column, "text": text_column, "case": case_column},
        "labels": labels and {"file": labels},
        "derive": dict(each.partition("=")[::2] for each in derive or []),
    }
    recalibrate(model, out, data, settings)
