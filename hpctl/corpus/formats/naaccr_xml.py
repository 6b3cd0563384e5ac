"""NAACCR XML: a record for each tumour, with items by naaccrId and under standard names."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from hpctl.corpus.formats.cells import iso_date, make_record
from hpctl.corpus.formats.columns import Wanted, column_key
from hpctl.corpus.formats.naaccr_tumors import Tumor, TumorParser
from hpctl.corpus.formats.records import BadRecord, Record

# Each standard name, with the items that make it.
_STANDARD = {
    "report_id": ("patientIdNumber", "tumorRecordNumber"),
    "case_id": ("patientIdNumber", "tumorRecordNumber"),
    "patient_id": ("patientIdNumber",),
    # Not the site and histology titles: they are the labels in words, and a model would learn that.
    "text": ("textDxProcPath",),
    "abstract_text": (
        "textDxProcPath",
        "textDxProcOp",
        "textDxProcScopes",
        "textDxProcLabTests",
        "textDxProcXRayScan",
        "textDxProcPe",
        "textStaging",
        "textRemarks",
    ),
    "site": ("primarySite",),
    "subsite": ("primarySite",),
    "histology": ("histologicTypeIcdO3",),
    "behavior": ("behaviorCodeIcdO3",),
    "diagnosis_date": ("dateOfDiagnosis",),
    "patient_name": ("nameFirst", "nameMiddle", "nameLast"),
    "record_number": ("medicalRecordNumber",),
    "path_report_number": tuple(f"pathReportNumber{number}" for number in range(1, 6)),
    "registry": ("registryId",),
}
_NAMES = {column_key(name): name for name in _STANDARD}
_SOURCES = {column_key(name): tuple(map(column_key, ids)) for name, ids in _STANDARD.items()}
_IDS = ("report_id", "case_id")


def _sources(key: str) -> tuple[str, ...]:
    return _SOURCES.get(key, (key,))


def _is_offered(key: str, ids: dict[str, str]) -> bool:
    sources = _sources(key)[:1] if _NAMES.get(key) in _IDS else _sources(key)
    return any(source in ids for source in sources)


def _columns(path: Path, wanted: Wanted, kept: set[str]) -> list[str]:
    """The columns that the file has. Empty items are left out, so one tumour may not show all."""
    parser = TumorParser(path, kept)
    has_tumors = False
    for _ in parser.tumors():
        has_tumors = True
        if all(_is_offered(key, parser.ids) for key in wanted.keys.values()):
            break
    if not has_tumors:
        return []
    names = {key: name for key, name in _NAMES.items() if _is_offered(key, parser.ids)}
    names |= {key: id_ for key, id_ in parser.ids.items() if key not in _NAMES}
    cure = "Name a naaccrId that the file has."
    for column in wanted.missing_from(names)[:1]:
        if name := _NAMES.get(wanted.keys[column]):
            cure = f"It comes from the item {_STANDARD[name][0]}. Export that, or name another."
    return list(wanted.places(path, list(names.values()), cure))


def _parts(tumor: Tumor, key: str) -> list[str]:
    return [tumor.items.get(source, "").strip() for source in _sources(key)]


def _value(tumor: Tumor, key: str) -> str:
    parts = _parts(tumor, key)
    match _NAMES.get(key):
        case "report_id" | "case_id":
            return parts[0] and f"{parts[0]}-{(parts[1] or str(tumor.number)).zfill(2)}"
        case "site":
            return parts[0][:3]
        case "diagnosis_date":
            return iso_date(parts[0])
        case "patient_name":
            return " ".join(filter(None, parts))
        case "abstract_text":
            return "\n".join(filter(None, parts))
    return tumor.items.get(_sources(key)[0], "")


def read(path: Path, wanted: Wanted) -> Iterator[Record | BadRecord]:
    """With ``path_report_number``, a tumour gives a record for each report that it lists."""
    kept = {source for key in wanted.keys.values() for source in _sources(key)}
    keys = {column: wanted.keys[column] for column in _columns(path, wanted, kept)}
    report_key = column_key("path_report_number")
    per_report = [column for column, key in keys.items() if key == report_key]
    for count, tumor in enumerate(TumorParser(path, kept).tumors(), 1):
        # The count finds a tumour in a file that is all one line.
        where = f"{path}, line {tumor.line}, tumor {count}"
        if tumor.fault:
            yield BadRecord(where, tumor.fault)
            continue
        values = {column: _value(tumor, key) for column, key in keys.items()}
        reports = filter(None, _parts(tumor, report_key) if per_report else ())
        for report in list(dict.fromkeys(reports)) or [""]:
            yield make_record(where, values | dict.fromkeys(per_report, report), wanted)
