"""Rows of a person's table that are not reports."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hpctl.data.corpus.formats.columns import column_key

_TOTAL = re.compile(r"\s*(grand |sub)?totals?:?\s*", re.IGNORECASE)
_FIGURE = re.compile(r"[\d\s.,%+-]*")
_UNIT = re.compile(r"[\s=-]*|\s*[(\[][^()\[\]]{1,12}[)\]]\s*")
_MAX_NAME_CHARACTERS = 1000


def repeats_header(row: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a row is the header again, as in tables that were joined end to end."""
    return 1 < sum(map(bool, names)) <= len(row) and all(
        column_key(cell[:_MAX_NAME_CHARACTERS]).strip('"') == column_key(name)
        for cell, name in zip(row, names, strict=False)
    )


def why_no_report(row: Sequence[str]) -> str | None:
    """For a row of totals, units or dashes that is not blank, why it is a bad record."""
    if len(row) > 1 and _TOTAL.fullmatch(row[0]) and all(map(_FIGURE.fullmatch, row[1:])):
        return "the row holds totals, not a report. Remove it."
    if len(row) > 1 and all(map(_UNIT.fullmatch, row)):
        return "the row holds only units or dashes, not a report. Remove it."
    return None
