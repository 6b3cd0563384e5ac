"""The window of days between diagnosis and a procedure, outside which a report does not count."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta

from hpctl.config.data import DateWindow

_YEAR_FIRST = (
    re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ].*)?"),
    re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:\d{2,6}(?:\.\d+)?)?(?:[+-]\d{4})?"),
)
_UNAMBIGUOUS = ("%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def _parse(cell: str, pattern: str | None) -> date:
    if pattern:
        return datetime.strptime(cell, pattern).date()
    for form in _YEAR_FIRST:
        if match := form.fullmatch(cell):
            return date(*map(int, match.groups()))
    if re.fullmatch(r"[1-6]\d{4}(\.\d+)?", cell):  # as a spreadsheet counts days
        return date(1899, 12, 30) + timedelta(int(float(cell)))
    for plain in _UNAMBIGUOUS:
        with suppress(ValueError):
            return datetime.strptime(" ".join(re.split(r"[\s,\-]+", cell)), plain).date()
    raise ValueError


def reason_to_drop(cells: Mapping[str, str], window: DateWindow) -> str | None:
    """Why the window drops this row, or None if it keeps it. A bad date is a ValueError."""
    dates = {}
    for column in (window.diagnosis, *window.procedures):
        try:
            if cells[column]:
                dates[column] = _parse(cells[column], window.format)
        except ValueError:
            raise ValueError(
                f"column '{column}' is not a date in the form "
                f"{window.format or 'YYYY-MM-DD'}. Mend it, or set data.date_window.format."
            ) from None
    procedures = [dates[column] for column in window.procedures if column in dates]
    if window.diagnosis not in dates or not procedures:
        return "date missing"
    nearest = min(abs((procedure - dates[window.diagnosis]).days) for procedure in procedures)
    return "outside the date window" if nearest > window.days else None
