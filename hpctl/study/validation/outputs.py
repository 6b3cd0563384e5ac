"""The folder that `hpctl validate` writes."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from hpctl.errors import UserError
from hpctl.evaluation.predictions import prediction_columns
from hpctl.evaluation.results import Difference, Result
from hpctl.evaluation.validation import Coded
from hpctl.inputs import check_outputs
from hpctl.report.page import TABLES, write_page
from hpctl.report.validation import (
    Validation,
    validation_page,
)
from hpctl.storage import write_csv, write_json, writing

_VERDICT = "verdict.json"
_OUTPUTS = ("results.csv", "differences.csv", "by.csv", "predictions.csv", "report.html")


def check_folder(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise UserError(f"--out {out} is a file. Name a folder.")
    if not (out / _VERDICT).exists() and any((out / name).exists() for name in (*_OUTPUTS, TABLES)):
        raise UserError(f"{out} has results of another command. Choose another folder for --out.")


def _prediction_table(coded: Coded) -> tuple[list[str], Iterator[list[object]]]:
    """With no registry column where there is none, so that `hpctl score` reads it."""
    header = [*prediction_columns(coded.tasks, "confidence", "auto"), "flag"]
    cells = [
        each.tolist()
        for column in map(coded.columns.__getitem__, coded.tasks)
        for each in (column.true, column.predicted, column.confidence.round(6), column.autocoded)
    ]
    if not coded.rows[0][0]:
        header.remove("registry")
    rows = zip(coded.rows, *cells, coded.flags, strict=True)
    return header, (
        [id_, case, *filter(None, [registry]), *rest] for (registry, case, id_), *rest in rows
    )


def write_outputs(out: Path, validation: Validation, title: str) -> None:
    whole = validation.whole
    results, differences, by, predictions, page = outputs = [out / name for name in _OUTPUTS]
    earlier = [*outputs, *(out / TABLES).glob("*.csv"), *(out / TABLES).glob("*.tex")]
    check_outputs(*earlier)
    for path in earlier:
        with writing(path):
            path.unlink(missing_ok=True)
    verdicts = {task: each._asdict() for task, each in whole.promises.items()}
    content = {"verdict": validation.verdict, "target": whole.coded.target, "tasks": verdicts}
    write_json(out / _VERDICT, "verdict", content)
    write_csv(results, Result._fields, whole.results)
    if whole.differences:
        write_csv(differences, Difference._fields, whole.differences)
    if validation.by:
        rows = (
            [each.arm, column, value, *each[2:]]
            for column, parts in validation.by.items()
            for value, part in parts.items()
            for each in part.results
        )
        write_csv(by, ["arm", "column", "group", *Result._fields[2:]], rows)
    write_csv(predictions, *_prediction_table(whole.coded))
    write_page(page, validation_page(validation, title))
