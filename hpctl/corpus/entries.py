"""One file's reports in one shape, whether it is a table or an annotated corpus."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hpctl.config.data import Columns, Format
from hpctl.corpus.annotated import read_brat, read_conll, read_span_lines
from hpctl.corpus.formats import BadRecord, read_records, standard_columns
from hpctl.corpus.table import column_key
from hpctl.errors import UserError
from hpctl.spans import Span, Token

_ID_COLUMNS = ("report_id", "id")
_ANNOTATED_ONLY = {"brat": read_brat, "conll": read_conll}


@dataclass(frozen=True, repr=False)  # no repr, which could carry the text into a log
class Entry:
    id: str
    case: str
    text: str
    cells: Mapping[str, str]
    where: str
    spans: Sequence[Span] | None = None
    sentences: list[list[Token]] | None = None
    changes: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    """What to take from a file besides each report's id, case and text."""

    columns: Columns
    required: Sequence[str] = ()
    optional: Sequence[str] = ()
    spans: bool = False
    exact_text: bool = False  # as stored, since character offsets will refer to it


def _annotated_format(path: Path, format: Format | None) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if format in ("brat", "conll", "jsonl"):
        return format
    if not format and path.is_dir():
        return "brat"
    if not format and suffix in (".jsonl", ".json", ".ndjson"):
        return "jsonl"
    if not format and suffix in (".conll", ".iob", ".bio", ".tsv", ".txt"):
        return "conll"
    raise UserError(
        f"{path}: the tagger needs spans, so format must be brat, conll or jsonl. For a table "
        "with recorded values, set data.weak_labels."
    )


def _annotated(path: Path, format: str, request: Request, split: str | None) -> Iterator[Entry]:
    columns, reader = request.columns, _ANNOTATED_ONLY.get(format)
    for report in reader(path) if reader else read_span_lines(path, columns.id, columns.text):
        fields = {column_key(name): cell for name, cell in report.cells.items()}
        required = [*filter(None, [columns.case]), *request.required]
        for name in required:
            if column_key(name) not in fields:
                raise UserError(
                    f"{report.where} has no field '{name}'. Add it, or remove that key."
                )
        cells = {
            name: fields[column_key(name)]
            for name in (*required, *request.optional)
            if column_key(name) in fields
        }
        # CoNLL has no ids, and the made-up ones must differ between files of the same name.
        made_up = format == "conll" and split and not report.id.startswith(split)
        id_ = f"{split}-{report.id}" if made_up else report.id
        case = cells[columns.case] if columns.case else id_
        yield Entry(
            id_,
            case,
            report.text,
            cells,
            report.where,
            report.spans,
            report.sentences,
            report.changes,
        )


def _tabular(path: Path, format: Format | None, request: Request) -> Iterator[Entry | BadRecord]:
    columns, standard = request.columns, standard_columns(path, format)
    id_column, case_column = columns.id or standard.get("id"), columns.case or standard.get("case")
    records = read_records(
        path,
        [*filter(None, [id_column, case_column]), columns.text, *request.required],
        optional=[*request.optional, *(() if id_column else _ID_COLUMNS)],
        format=format,
        verbatim=[columns.text] * request.exact_text,
    )
    for record in records:
        if isinstance(record, BadRecord):
            yield record
            continue
        cells = record.cells
        name = id_column or next((name for name in _ID_COLUMNS if name in cells), None)
        if not name:
            raise UserError(
                f"{path} has no column 'report_id' or 'id'. Add one, or name the id column."
            )
        yield Entry(
            cells[name], cells[case_column or name], cells[columns.text], cells, record.where
        )


def read_entries(
    path: Path, format: Format | None, request: Request, split: str | None = None
) -> Iterator[Entry | BadRecord]:
    """In the file's order. ``split`` is the file's, if it holds just one."""
    if request.spans or format in _ANNOTATED_ONLY:
        return _annotated(path, _annotated_format(path, format), request, split)
    return _tabular(path, format, request)


class IdCheck:
    """Finds empty and repeated ids. It names them by position, since an id is an identifier."""

    def __init__(self, columns: Columns) -> None:
        self._id = f"id in column '{columns.id}'" if columns.id else "id"
        self._first: dict[str, str] = {}

    def fault(self, entry: Entry) -> BadRecord | None:
        if not entry.id:
            return BadRecord(entry.where, f"the {self._id} is empty. Fill it in.")
        if not entry.case:
            return BadRecord(entry.where, "the case is empty. Fill it in.")
        if entry.id in self._first:
            first = self._first[entry.id]
            return BadRecord(
                entry.where,
                f"duplicate {self._id}, first seen at {first}. Give each report its own.",
            )
        self._first[entry.id] = entry.where
        return None
