"""CSV and TSV tables in which any bad row is an error: predictions, results, lists of codes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from hpctl.data.corpus.formats.columns import Wanted, column_key
from hpctl.data.corpus.formats.delimited import find_header, guess_separator, numbered_records
from hpctl.data.corpus.formats.records import BadRecord
from hpctl.data.corpus.formats.rows import split_rows
from hpctl.errors import UserError

__all__ = ["column_key", "find_header", "read_rows", "read_table"]


def read_table(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's first line, and its cells in ``columns``, stripped. Blank rows are passed over."""
    for line, record in numbered_records(path, Wanted(columns)):
        if isinstance(record, BadRecord):
            raise UserError(f"{record.where}: {record.why}")
        yield line, record.cells


def read_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line and all its cells, stripped, for a table that may have no header."""
    for line, row in split_rows(path, guess_separator(path)):
        if isinstance(row, BadRecord):
            raise UserError(f"{row.where}: {row.why}")
        yield line, [cell.strip() for cell in row]
