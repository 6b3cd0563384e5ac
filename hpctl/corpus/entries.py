"""One file's reports in one shape, whether it is a table or an annotated corpus."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hpctl.config.data import Columns, Format
from hpctl.corpus.annotated import read_brat, read_conll, read_span_lines
from hpctl.corpus.table import column_key, read_table
from hpctl.errors import UserError
from hpctl.spans import Span, Token


@dataclass(frozen=True, repr=False)  # no repr, which could carry the text into a log
class Entry:
    id: str
    text: str
    cells: Mapping[str, str]
    where: str
    spans: Sequence[Span] | None = None
    sentences: list[list[Token]] | None = None
    changes: Mapping[str, int] = field(default_factory=dict)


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


def _annotated(
    path: Path, format: str, columns: Columns, wanted: Sequence[str], split: str | None
) -> Iterator[Entry]:
    readers = {"brat": read_brat, "conll": read_conll}
    reports = (
        readers[format](path)
        if format in readers
        else read_span_lines(path, columns.id, columns.text)
    )
    for report in reports:
        fields = {column_key(name): cell for name, cell in report.cells.items()}
        for name in wanted:
            if column_key(name) not in fields:
                raise UserError(
                    f"{report.where} has no field '{name}'. Add it, or remove that key."
                )
        # CoNLL has no ids, and the made-up ones must differ between files of the same name.
        made_up = format == "conll" and split and not report.id.startswith(split)
        yield Entry(
            f"{split}-{report.id}" if made_up else report.id,
            report.text,
            {name: fields[column_key(name)] for name in wanted},
            report.where,
            report.spans,
            report.sentences,
            report.changes,
        )


def _tabular(path: Path, columns: Columns, wanted: Sequence[str]) -> Iterator[Entry]:
    id_column = columns.id or "report_id"
    for line, cells in read_table(path, [id_column, columns.text, *wanted]):
        where = f"{path}, line {line}"
        if not cells[id_column]:
            raise UserError(f"{where}: column '{id_column}' is empty. Fill it in.")
        yield Entry(cells[id_column], cells[columns.text], cells, where)


def read_entries(
    path: Path,
    format: Format | None,
    columns: Columns,
    wanted: Sequence[str],
    with_spans: bool,
    split: str | None = None,
) -> Iterator[Entry]:
    """Each report's id and text, its cells in the ``wanted`` columns, and on request its spans."""
    if with_spans:
        return _annotated(path, _annotated_format(path, format), columns, wanted, split)
    return _tabular(path, columns, wanted)
