"""The corpus as a stream of table rows."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle, islice

from hpctl.data.synth.cases import draw_case
from hpctl.data.synth.dice import Dice
from hpctl.data.synth.registries import make_rota
from hpctl.data.synth.writing import write_report
from hpctl.errors import UserError

TASKS = ("site", "subsite", "laterality", "behavior", "histology", "grade")
COLUMNS = (
    "report_id",
    "case_id",
    "registry",
    "patient_name",
    "record_number",
    "diagnosis_date",
    "specimen_date",
    *TASKS,
    "text",
)


def generate_reports(
    reports: int, registries: int = 4, seed: int = 0, words: int = 120
) -> Iterator[dict[str, str]]:
    """Stream ``reports`` rows with the keys `COLUMNS`. An empty label is an unknown one.

    A bigger corpus starts with the smaller one. ``words`` is the typical length of a report; it
    changes only the text, and the header and diagnosis, some 40 words, are never cut.
    """
    for name, value, least in (
        ("reports", reports, 0),
        ("registries", registries, 1),
        ("words", words, 1),
    ):
        if value < least:
            raise UserError(f"The number of {name} must be at least {least}, not {value}.")
    return islice(_endless_rows(registries, seed, words), reports)


def _endless_rows(registries: int, seed: int, words: int) -> Iterator[dict[str, str]]:
    for number, registry in enumerate(cycle(make_rota(registries))):
        dice = Dice("case", seed, number)
        case = draw_case(number, registry.mix, dice)
        case_id = f"case-{number + 1:07d}"
        for position, specimen_date in enumerate(case.specimen_dates):
            yield {
                "report_id": f"{case_id}-{position + 1}",
                "case_id": case_id,
                "registry": registry.name,
                "patient_name": case.patient.name,
                "record_number": case.patient.record_number,
                "diagnosis_date": case.diagnosis_date.isoformat(),
                "specimen_date": specimen_date.isoformat(),
                "site": case.coded.site.code,
                "subsite": case.coded.subsite.code,
                "laterality": case.coded.laterality,
                "behavior": case.coded.morphology.behavior,
                "histology": case.coded.morphology.histology,
                "grade": case.coded.grade,
                "text": write_report(case, position, registry.style, words, dice),
            }
