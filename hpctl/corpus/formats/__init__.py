"""Every format of report file, as one stream of records."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from hpctl.corpus.formats import bardi, delimited, folder, hl7, jsonl, naaccr_xml, parquet, xlsx
from hpctl.corpus.formats.columns import Wanted
from hpctl.corpus.formats.detect import detect_format
from hpctl.corpus.formats.records import MAX_REPORT_CHARACTERS, BadRecord, Record
from hpctl.errors import UserError, did_you_mean

__all__ = [
    "FORMATS",
    "MAX_REPORT_CHARACTERS",
    "BadRecord",
    "Record",
    "detect_format",
    "read_records",
    "standard_columns",
]

_READERS: dict[str, Callable[[Path, Wanted], Iterator[Record | BadRecord]]] = {
    "csv": delimited.read,
    "tsv": delimited.read,
    "jsonl": jsonl.read,
    "parquet": parquet.read,
    "xlsx": xlsx.read,
    "folder": folder.read,
    "naaccr-xml": naaccr_xml.read,
    "hl7": hl7.read,
    "bardi": bardi.read,
}
FORMATS = tuple(_READERS)


def _resolve(path: Path, format: str | None) -> str:
    if format is None:
        return detect_format(path)
    if format not in FORMATS:
        hint = did_you_mean(format, FORMATS) or f" Use one of {', '.join(FORMATS)}."
        raise UserError(f"There is no format '{format}'.{hint}")
    return format


def read_records(
    path: Path,
    columns: Sequence[str],
    *,
    optional: Sequence[str] = (),
    format: str | None = None,
    verbatim: Sequence[str] = (),
) -> Iterator[Record | BadRecord]:
    """The records of a file or folder, in order, with cells keyed by the names asked for.

    Cells are stripped, their lines end in ``\\n`` and their no-break spaces are spaces, so that a
    report is the same in every format. That moves character offsets, so it is not done to the
    columns named in ``verbatim``.

    A fault that spoils the whole file raises `UserError`.
    """
    yield from _READERS[_resolve(path, format)](path, Wanted(columns, optional, verbatim))


def standard_columns(path: Path, format: str | None = None) -> dict[str, str]:
    """The columns that a format defines for ``id``, ``text``, ``case`` and ``split``, if any."""
    format = _resolve(path, format)
    if format == "bardi":
        return bardi.standard_columns(path)
    if format == "folder":
        return {"id": "report_id", "text": "text"}
    if format in ("naaccr-xml", "hl7"):
        return {"id": "report_id", "case": "case_id", "text": "text"}
    return {}
