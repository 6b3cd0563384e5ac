"""Checking that each report has an id of its own."""

from __future__ import annotations

import re
from collections.abc import Iterable

from hpctl.config.data import Columns
from hpctl.data.corpus.entries import Entry
from hpctl.data.corpus.formats import BadRecord
from hpctl.data.corpus.names import name_key

# 12E345 may be an accession number, and R's 1e+05 has lost nothing.
_SCIENTIFIC = re.compile(r"(?!\de\+0\d$)\d(?:[.,]\d+[Ee]\+?|[Ee]\+)\d{1,3}")
_JOIN = "Give each report one row, and an id of its own."


def lost_digits(cell: str) -> str | None:
    """For an identifier that a spreadsheet has rounded, what is wrong with it and the cure."""
    if not _SCIENTIFIC.fullmatch(cell):
        return None
    return (
        "is in scientific notation, which makes different numbers the same. "
        "Export the file again, with this column as text."
    )


def _continues(entry: Entry, above: Entry) -> bool:
    """Whether a row with no id has more text, and otherwise nothing that the row above lacks."""
    return bool(entry.text) and all(
        cell in ("", entry.text, above.cells.get(name)) for name, cell in entry.cells.items()
    )


class IdCheck:
    """Finds empty, rounded and repeated ids. It gives positions, since an id is an identifier.

    Each registry numbers its own reports, so only within one is an id repeated.
    """

    def __init__(self, columns: Columns) -> None:
        self._id = f"id in column '{columns.id}'" if columns.id else "id"
        self._first: dict[str, dict[str, str]] = {}
        self._goes_on: dict[tuple[str, str], str] = {}  # by position and id

    def look_ahead(self, entries: Iterable[Entry | BadRecord], registry: str | None) -> None:
        """Find the reports that may run over several rows, so that their first rows are faults too.

        Only a run that goes on after a fault needs this pass. ``registry`` names a column.
        """
        firsts: dict[tuple[str, str], tuple[str, int]] = {}
        continued: list[tuple[tuple[str, str], str]] = []
        above: Entry | None = None
        for entry in entries:
            if isinstance(entry, BadRecord):
                above = None
            elif entry.id:
                key = name_key(entry.cells.get(registry or "", "")), entry.id
                where, text = firsts.setdefault(key, (entry.where, hash(entry.text)))
                if text != hash(entry.text):
                    self._goes_on.setdefault((where, entry.id), entry.where)
                above = entry
            elif above and _continues(entry, above):
                continued.append(((above.where, above.id), entry.where))
        # An export that gives an id only in a report's first row does so more than once.
        if len(continued) > 1:
            self._goes_on.update(reversed(continued))

    def fault(self, entry: Entry, registry: str = "") -> BadRecord | None:
        if not entry.id:
            return BadRecord(entry.where, f"the {self._id} is empty. {_JOIN}")
        if not entry.case:
            return BadRecord(entry.where, "the case is empty. Fill it in.")
        for name, cell in ((self._id, entry.id), ("case", entry.case)):
            if why := lost_digits(cell):
                return BadRecord(entry.where, f"the {name} {why}")
        seen = self._first.setdefault(name_key(registry), {})
        if entry.id in seen:
            return BadRecord(
                entry.where, f"duplicate {self._id}, first seen at {seen[entry.id]}. {_JOIN}"
            )
        seen[entry.id] = entry.where
        if rest := self._goes_on.get((entry.where, entry.id)):
            return BadRecord(
                entry.where, f"this report may go on in another row, at {rest}. {_JOIN}"
            )
        return None
