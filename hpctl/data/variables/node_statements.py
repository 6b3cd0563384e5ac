"""What each of a report's counts of lymph nodes says, and of which nodes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hpctl.data.variables.counts import ECHO, OF_TUMOUR, SAME_CLAUSE
from hpctl.data.variables.stations import Station, differ, end_of_names, station_in
from hpctl.data.variables.values import span_value
from hpctl.spans import Span

_TOTAL_CUE = re.compile(r"total|number|summary|overall|altogether|examined|pN\s?[0-3Ol]", re.I)
_CLAUSE_END = re.compile(r"\.\s|\n")
_CLAUSE_START = re.compile(r"(?<=\S\S\.\s)|(?<=\n)")
_HEADING = re.compile(r"node|\bLNs?\b|level|station|^\W*(?-i:[A-Z])[.):]\s|:\s*$", re.IGNORECASE)
_DEPOSIT = re.compile(r"m[ai]cro-?metastas[ie]s[^.]*:", re.IGNORECASE)
_PAIR_REACH = 60
_ECHO_REACH = 100
_HEADING_REACH = 160

_CLEAR_AFTER = re.compile(
    rf"{ECHO}(?:(?!positive|involved|contain|metasta){SAME_CLAUSE}){{0,50}}?"
    r",?\s(?:negative|benign|reactive|uninvolved|not\sinvolved|(?:tumou?r[-\s])?free|clear"
    r"|(?:without|with\sno|shows?\sno)\s(?:evidence|tumou?r|metasta|carcinoma|malignan))"
    + OF_TUMOUR,
    re.IGNORECASE,
)
_CLEAR_BEFORE = re.compile(
    rf"\b(?:negative|free\sof|no\s(?:evidence|tumou?r|metasta|carcinoma|malignan)){OF_TUMOUR}"
    rf"{SAME_CLAUSE}{{0,50}}(?:(?P<within>\sin\s(?:all\s)?)|[(:]\s?)$",
    re.IGNORECASE,
)
_POSITIVE_BEFORE = re.compile(r"\b(?:in|involv\w+|to|positive\W?)\s$", re.IGNORECASE)


@dataclass
class Statement:
    counts: dict[str, int]  # NE, PN or both
    start: int
    end: int
    total: bool  # worded as one, be it of all the nodes or of its station's
    fraction: bool = False
    station: Station = frozenset()  # by its own clause and the headings above it
    own_station: Station = frozenset()  # by its own clause alone


def _counts_clear_nodes(text: str, statement: Statement) -> bool:
    """Whether it counts clear nodes, as "11 of 12 are negative" does and "0/12 negative" not."""
    if not statement.counts["PN"]:
        return False
    before = text[max(0, statement.start - 80) : statement.start]
    if clear := _CLEAR_BEFORE.search(before):
        return statement.counts["PN"] == statement.counts["NE"] or bool(clear["within"])
    return bool(_CLEAR_AFTER.match(text, statement.end)) and not _POSITIVE_BEFORE.search(before)


def _paired(text: str, spans: Sequence[Span]) -> list[Statement]:
    paired: list[Statement] = []
    ordered = sorted(span for span in spans if span.type in ("NE", "PN"))
    for place, span in enumerate(ordered):
        start, end, variable = span
        value = span_value(text, span)
        if value is None:
            continue
        last = paired[-1] if paired else None
        opens_fraction = (
            variable == "PN"
            and place + 1 < len(ordered)
            and text[end : min(ordered[place + 1].start, end + 9)].strip() in ("/", "of", "out of")
        )
        near = last is not None and start - last.end <= _PAIR_REACH
        # Nodes with micrometastases are a part of the positive ones, to be added to the others.
        near = near and not (last and _DEPOSIT.search(text, last.end, start))
        if last and near and variable not in last.counts and not opens_fraction:
            between = text[last.end : start]
            last.fraction = between.strip() == "/"
            last.counts[variable] = int(value)
            last.end = end
            is_share = variable == "NE" and between.split()[-1:] in (["/"], ["of"], ["the"])
            if is_share and last.counts["PN"] <= int(value) and _counts_clear_nodes(text, last):
                last.counts["PN"] = int(value) - last.counts["PN"]
        else:
            clause = _CLAUSE_END.split(text[max(0, start - 50) : start])[-1]
            total = _TOTAL_CUE.search(clause) is not None
            paired.append(Statement({variable: int(value)}, start, end, total))
    return paired


def _echoes(statement: Statement, last: Statement) -> bool:
    return (
        statement.fraction
        and not last.fraction
        and statement.start - last.end <= _ECHO_REACH
        and last.counts.items() <= statement.counts.items()
        and not differ(statement.own_station, last.station)
    )


def _placed(text: str, statements: list[Statement]) -> Iterator[Statement]:
    taken = 0
    for statement in statements:
        earliest = min(max(taken, statement.start - _HEADING_REACH), statement.start)
        taken = end_of_names(text, statement.end)
        after = text[statement.start : taken] if taken > statement.end else ""
        *above, before = _CLAUSE_START.split(text[earliest : statement.start])
        # In "Distal margin clear; nodes 2/9" only the last part is about nodes.
        statement.own_station = station_in(f"{before.rpartition(';')[2]} ~ {after}")
        headings = map(station_in, filter(_HEADING.search, above))
        statement.station = statement.own_station.union(*headings)
        yield statement


def node_statements(text: str, spans: Sequence[Span]) -> list[Statement]:
    """Counts in pairs, where "two of nine nodes (2/9)" is one statement."""
    statements: list[Statement] = []
    for statement in _placed(text, _paired(text, spans)):
        if statements and _echoes(statement, statements[-1]):
            said = statements.pop()
            statement.total |= said.total
            statement.station = said.station
            statement.own_station = said.own_station
        statements.append(statement)
    return statements
