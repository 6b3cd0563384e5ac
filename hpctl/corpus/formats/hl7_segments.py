"""The fields of an HL7 v2 segment: delimiters, repetitions, components and escapes."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

from hpctl.decoding import decode

_NULL = '""'
_LINE_BREAK = r"\.(?:br|ce|sp ?\+?\d*)"
_LAYOUT = r"[HN]|\.(?:fi|nf|(?:in|ti) ?[+-]?\d*)|C[0-9A-Fa-f]{4}|M[0-9A-Fa-f]{4,6}"
_ESCAPED = (
    rf"(?P<delimiter>[FSTREP])|X(?P<hex>(?:[0-9A-Fa-f]{{2}})+)|(?P<line>{_LINE_BREAK})"
    rf"|(?P<space>\.sk ?\+?\d*)|{_LAYOUT}"
)


@lru_cache(16)
def _escapes(escape: str) -> re.Pattern[str]:
    # Only sequences that the standard defines, since senders leave other backslashes unescaped.
    return re.compile(f"{re.escape(escape)}(?:{_ESCAPED}){re.escape(escape)}")


@dataclass(frozen=True)
class Delimiters:
    field: str
    component: str
    repetition: str
    escape: str
    subcomponent: str
    truncation: str = "#"

    @classmethod
    def declared_in(cls, header: str) -> Delimiters | None:
        """Those of an MSH segment, or None if they are not valid."""
        marks = header[3] + header[4:10].partition(header[3])[0]
        if not 3 <= len(marks) <= 6 or len(set(marks)) < len(marks) or re.search(r"[\w\s]", marks):
            return None
        # The last ones may be left out, and NUL then matches nothing.
        return cls(*marks.ljust(5, "\0"))

    def _replacement(self, match: re.Match[str]) -> str:
        if match["delimiter"]:
            marks = (self.field, self.component, self.subcomponent, self.repetition, self.escape)
            return (*marks, self.truncation)["FSTREP".index(match["delimiter"])]
        if match["hex"]:
            return decode(bytes.fromhex(match["hex"]))
        return "\n" if match["line"] else " " if match["space"] else ""

    def unescape(self, text: str) -> str:
        return "" if text == _NULL else _escapes(self.escape).sub(self._replacement, text)


def _part(text: str, separator: str, number: int) -> str:
    parts = text.split(separator, number)
    return parts[number - 1] if number <= len(parts) else ""


class Segment:
    def __init__(self, line: int, text: str, delimiters: Delimiters) -> None:
        self.line, self._delimiters = line, delimiters
        self.name, *self._fields = text.split(delimiters.field)
        if self.name == "MSH":  # whose first field is the separator itself
            self._fields.insert(0, delimiters.field)

    def values(self, field: int, component: int = 0, subcomponent: int = 0) -> list[str]:
        """A field, or part of one, in each repetition. Numbers start at 1, and 0 is the whole."""
        text = self._fields[field - 1] if 0 < field <= len(self._fields) else ""
        if self.name == "MSH" and field <= 2:
            return [text]
        values = text.split(self._delimiters.repetition)
        if component:
            values = [_part(value, self._delimiters.component, component) for value in values]
        if subcomponent:
            values = [_part(value, self._delimiters.subcomponent, subcomponent) for value in values]
        return [self._delimiters.unescape(value) for value in values]

    def value(self, field: int, component: int = 0, subcomponent: int = 0) -> str:
        """The first repetition, stripped."""
        return self.values(field, component, subcomponent)[0].strip()
