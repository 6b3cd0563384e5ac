"""A first pass over a source: count its reports, and refuse what would spoil a study."""

from __future__ import annotations

from typing import NamedTuple, TypedDict

from hpctl.config.data import Data
from hpctl.config.section import POOLED
from hpctl.corpus.formats import BadRecord
from hpctl.corpus.reports import UnusedLabels, read_reports
from hpctl.corpus.sources import Source
from hpctl.corpus.splits import SPLITS
from hpctl.errors import UserError

MAX_REGISTRIES = 1000
MAX_NAME_CHARACTERS = 64


class Census(TypedDict):
    """One registry's reports: those kept, by split, and those dropped, by reason."""

    kept: dict[str, int]
    dropped: dict[str, int]
    notes: dict[str, int]  # anything else that was counted


class Exclusion(NamedTuple):
    """A row of rejects.csv. It gives a position, never an identifier or a cell."""

    registry: str  # empty if the record was too broken to tell
    position: str
    outcome: str
    why: str


def _empty() -> Census:
    return {"kept": dict.fromkeys(SPLITS, 0), "dropped": {}, "notes": {}}


def _check_new_registry(name: str, known: list[str], where: str) -> None:
    if len(known) >= MAX_REGISTRIES or len(name) > MAX_NAME_CHARACTERS:
        raise UserError(
            f"{where}: a study may have {MAX_REGISTRIES:,} registries, with names of up to "
            f"{MAX_NAME_CHARACTERS} characters. Check data.columns.registry."
        )
    if name == POOLED:
        raise UserError(f"{where}: the results use '{POOLED}' for all registries. Rename this one.")
    if name.casefold() in map(str.casefold, known):
        raise UserError(
            f"{where}: this registry is also spelt with other capitals. Use one spelling."
        )


def _count(counts: dict[str, int], what: str) -> None:
    counts[what] = counts.get(what, 0) + 1


def take_census(source: Source, data: Data) -> tuple[dict[str, Census], list[Exclusion]]:
    """The census of each registry in ``source``, and all that the study will leave out."""
    registries: dict[str, Census] = {}
    exclusions = []
    files = ", ".join(str(path) for path, _ in source.files)
    if source.registry is not None:
        others = [name for name in data.registries if name != source.registry]
        _check_new_registry(source.registry, others, "data.registries")
        registries[source.registry] = _empty()
    first_of_case: dict[str, tuple[str, str]] = {}
    for report in read_reports(source, data):
        if isinstance(report, BadRecord):
            if data.bad_records == "stop":
                raise UserError(
                    f"{report.where}: {report.why} To list such records and go on, "
                    "set data.bad_records to reject."
                )
            exclusions.append(
                Exclusion(source.registry or "", report.where, "rejected", report.why)
            )
            continue
        if isinstance(report, UnusedLabels):
            exclusions.append(
                Exclusion(
                    source.registry or "", report.where, "labels unused", "no report of this case"
                )
            )
            continue
        if report.registry not in registries:
            _check_new_registry(report.registry, list(registries), report.where)
            registries[report.registry] = _empty()
        census = registries[report.registry]
        if report.dropped:
            _count(census["dropped"], report.dropped)
            exclusions.append(Exclusion(report.registry, report.where, "dropped", report.dropped))
            continue
        split, where = first_of_case.setdefault(report.case, (report.split, report.where))
        if split != report.split:
            raise UserError(
                f"{report.where}: this case is in two splits, {report.split} here and {split} at "
                f"{where}. Put all reports of a case in one split."
            )
        _count(census["kept"], split)
        if not report.text.strip():
            _count(census["notes"], "reports with no text")
        for task in report.invalid:
            _count(census["notes"], f"invalid {task} labels, taken as unknown")
            exclusions.append(
                Exclusion(
                    report.registry,
                    report.where,
                    "label ignored",
                    f"{task} is not on its code list",
                )
            )
    rejected = [each for each in exclusions if each.outcome == "rejected"]
    if rejected and not any(sum(census["kept"].values()) for census in registries.values()):
        raise UserError(
            f"No report of {files} can be used. {rejected[0].position}: {rejected[0].why}"
        )
    if not registries:
        raise UserError(f"{files} is empty: it has no reports.")
    lacking = sum(
        not (each["kept"]["train"] and each["kept"]["val"]) for each in registries.values()
    )
    if lacking > max(4, len(registries) / 2):  # the column may hold patients, so none is named
        raise UserError(
            f"{files}: {lacking:,} of {len(registries):,} registries have an empty train or val "
            "split. Check data.columns.registry."
        )
    for name, census in registries.items():
        _check_not_empty(name, census, files)
    return registries, exclusions


def _check_not_empty(registry: str, census: Census, files: str) -> None:
    dropped = "".join(f" ({count} dropped: {why})" for why, count in census["dropped"].items())
    if not any(census["kept"].values()):
        raise UserError(
            f"Registry '{registry}' is empty: no reports in {files}{dropped}. "
            "Add some, or remove it."
        )
    for split in ("train", "val"):
        if not census["kept"][split]:
            raise UserError(
                f"Registry '{registry}' has an empty {split} split in {files}{dropped}. "
                "Add reports, or remove the registry."
            )
