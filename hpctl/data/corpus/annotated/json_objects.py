"""The objects of a JSON file, one at a time: a line each, in an array, or indented."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hpctl.data.corpus.formats.records import MAX_STORED_CHARACTERS, TOO_LONG
from hpctl.decoding import open_text
from hpctl.errors import UserError

# Numbers stay as they were written, so that no id is rounded. NaN is an empty cell.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
)
# Joined files leave byte-order marks, and DOS tools an end-of-file character.
_BETWEEN = re.compile(r"[\s,\[\]\ufeff\x1a]*")
_PIECE_CHARACTERS = 1 << 16


def _line_breaks(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n")


def json_objects(
    path: Path, called: str, encoding: str | None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object, after where it starts. Only one is held at a time."""
    held = ""
    line = 1
    open_arrays = 0
    on_line = 0
    with open_text(path, called=called, encoding=encoding) as file:
        while True:
            start = _BETWEEN.match(held).end()  # type: ignore[union-attr]
            try:
                record, end = _DECODER.raw_decode(held, start)
            except (ValueError, RecursionError):
                record = None
                end = start
                if len(held) <= MAX_STORED_CHARACTERS and (
                    more := file.read(max(len(held), _PIECE_CHARACTERS))
                ):
                    held += more
                    continue
            open_arrays += held.count("[", 0, start) - held.count("]", 0, start)
            if start == len(held):
                break
            breaks = _line_breaks(held[:start])
            line += breaks
            on_line = 1 if breaks else on_line + 1
            where = f"{called}, line {line}" + (f", object {on_line}" if on_line > 1 else "")
            if not isinstance(record, dict):
                too_long = f", or {TOO_LONG}" if len(held) > MAX_STORED_CHARACTERS else "."
                raise UserError(
                    f"{where}: what starts here is not a whole JSON object{too_long} Write each "
                    "report as one object, on a line of its own or in an array."
                )
            yield where, record
            line += _line_breaks(held[start:end])
            held = held[end:]
    if open_arrays:
        raise UserError(f"{called} ends before its JSON array does. Export or copy it again.")
    if not on_line:
        raise UserError(f"{called} is empty.")
