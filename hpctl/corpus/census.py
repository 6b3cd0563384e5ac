"""A first pass over a source: count its reports, and refuse what would spoil a study."""

from __future__ import annotations

from typing import TypedDict

from hpctl.config.data import Data
from hpctl.config.section import POOLED
from hpctl.corpus.sources import Source, read_reports
from hpctl.corpus.splits import SPLITS
from hpctl.errors import UserError

MAX_REGISTRIES = 1000
MAX_NAME_CHARACTERS = 64


class Census(TypedDict):
    """One registry's reports: those kept, by split, and those dropped, by reason."""

    kept: dict[str, int]
    dropped: dict[str, int]
    notes: dict[str, int]  # anything else that was counted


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
            f"{where}: registry '{name}' is also spelt with other capitals. Use one spelling."
        )


def take_census(source: Source, data: Data) -> dict[str, Census]:
    """The census of each registry in ``source``. Errors give positions, never identifiers."""
    registries: dict[str, Census] = {}
    files = ", ".join(str(path) for path, _ in source.files)
    if source.registry is not None:
        others = [name for name in data.registries if name != source.registry]
        _check_new_registry(source.registry, others, "data.registries")
        registries[source.registry] = _empty()
    id_column = f" in column '{source.columns.id}'" if source.columns.id else ""
    first_with_id: dict[str, str] = {}
    first_of_case: dict[str, tuple[str, str]] = {}
    for report in read_reports(source, data):
        if report.id in first_with_id:
            raise UserError(
                f"{report.where}: duplicate id{id_column}, first seen at "
                f"{first_with_id[report.id]}. Give each report an id of its own."
            )
        first_with_id[report.id] = report.where
        if report.registry not in registries:
            _check_new_registry(report.registry, list(registries), report.where)
            registries[report.registry] = _empty()
        census = registries[report.registry]
        if report.dropped:
            census["dropped"][report.dropped] = census["dropped"].get(report.dropped, 0) + 1
            continue
        split, where = first_of_case.setdefault(report.case, (report.split, report.where))
        if split != report.split:
            raise UserError(
                f"{report.where}: this case is in two splits, {report.split} here and {split} at "
                f"{where}. Put all reports of a case in one split."
            )
        census["kept"][split] += 1
    if not registries:
        raise UserError(f"{files} is empty: it has a header and no reports.")
    for name, census in registries.items():
        _check_not_empty(name, census, files)
    return registries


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
