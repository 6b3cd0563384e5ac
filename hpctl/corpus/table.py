"""Streaming the rows of a CSV or TSV file, as people and spreadsheets save it."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

from hpctl.decoding import open_text
from hpctl.errors import UserError, did_you_mean

MAX_CELL_CHARACTERS = 10_000_000
_SEPARATORS = ",\t;|"
_MAX_TITLE_LINES = 50


def column_key(name: str) -> str:
    """What is left of a column's name when case, spaces, hyphens and underscores are ignored."""
    return re.sub(r"[\s_\-\ufeff]+", "", name).casefold()


@dataclass(frozen=True)
class Header:
    names: list[str]
    line: int
    separator: str


def _lines(file: IO[str]) -> Iterator[str]:
    # The limit keeps a file with no line ends from being read whole.
    while line := file.readline(4 * MAX_CELL_CHARACTERS):
        yield line.replace("\0", " ")


def find_header(path: Path, merit: Callable[[list[str]], int]) -> Header:
    """The first of the opening lines, split by any separator, whose cells have the most merit."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    candidates = []
    with open_text(path) as file:
        for number, line in enumerate(islice(_lines(file), _MAX_TITLE_LINES), 1):
            for separator in _SEPARATORS if line.strip() else "":
                with suppress(csv.Error):
                    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                    candidates.append(Header([cell.strip() for cell in cells], number, separator))
    if not candidates:
        raise UserError(f"{path} is empty.")
    return max(candidates, key=lambda header: merit(header.names))


def _places(path: Path, header: Header, columns: Sequence[str]) -> list[int]:
    keys = [column_key(name) for name in header.names]
    for column in columns:
        if column_key(column) not in keys:
            # With no column found the line may be a report, so none of it is quoted.
            is_header = sum(column_key(other) in keys for other in set(columns)) >= 2
            unused = [name for name in header.names if name not in columns]
            hint = did_you_mean(column, unused) if is_header else ""
            raise UserError(
                f"{path} has no column '{column}'.{hint} Add it, or name the right column."
            )
        if keys.count(column_key(column)) > 1 and header.names.count(column) != 1:
            raise UserError(f"{path} has two columns called '{column}'. Rename one.")
    return [
        header.names.index(column) if column in header.names else keys.index(column_key(column))
        for column in columns
    ]


def read_table(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's first line, and its cells in ``columns``, stripped. Blank rows are passed over."""
    wanted = {column_key(column) for column in columns}
    header = find_header(path, lambda names: len(wanted & {column_key(name) for name in names}))
    places = _places(path, header, columns)
    width = max(place for place, name in enumerate(header.names) if name) + 1
    with open_text(path) as file:
        lines = islice(_lines(file), header.line, None)
        rows = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
        next_line = header.line + 1
        try:
            for row in rows:
                line, next_line = next_line, header.line + rows.line_num + 1
                if not any(cell.strip() for cell in row):
                    continue
                if len(row) < width or any(cell.strip() for cell in row[len(header.names) :]):
                    raise UserError(
                        f"{path}, line {line}: the row has {len(row)} cells and the header has "
                        f"{width}. Put quotes round cells that hold separators or line breaks."
                    )
                yield (
                    line,
                    {name: row[at].strip() for name, at in zip(columns, places, strict=True)},
                )
        except csv.Error as error:
            cause = (
                f"a cell is over the limit of {MAX_CELL_CHARACTERS:,} characters"
                if "field limit" in str(error)
                else "a quoted cell is not closed properly"
            )
            raise UserError(
                f"{path}, line {next_line}: {cause}. Check the quotes in this row, and that the "
                "file is complete."
            ) from None
