"""A report's numbers of examined and positive nodes, from counts of stations and of totals."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from hpctl.spans import Span
from hpctl.variables.values import read_value

_TOTAL_CUE = re.compile(r"total|number|summary|overall|altogether|examined|pN\s?[0-3Ol]", re.I)
_CLAUSE_END = re.compile(r"\.\s|\n")
_PAIR_REACH = 60
_ECHO_REACH = 100
# Several stations often yield one node each. A bigger count that recurs was mostly said twice.
_DISTINCTIVE = 2


@dataclass
class _Statement:
    counts: dict[str, int]
    end: int
    total: bool
    fraction: bool = False


def node_totals(text: str, spans: Sequence[Span]) -> dict[str, int]:
    """NE and PN, where the spans give them: a stated total, or else the sum of the stations."""
    statements = _statements(text, spans)
    _mark_unnamed_total([statement for statement in statements if "NE" in statement.counts])
    totals = {}
    for variable in ("NE", "PN"):
        stating = [statement for statement in statements if variable in statement.counts]
        if stating:
            totals[variable] = _total(variable, stating)
    if totals.get("PN", 0) > totals.get("NE", totals.get("PN", 0)):
        return {}
    return totals


def _mark_unnamed_total(statements: list[_Statement]) -> None:
    """The largest count is a total if it is the sum of a run of the others."""
    if not statements:
        return
    largest = max(statements, key=lambda statement: statement.counts["NE"])
    total = largest.counts["NE"]
    others = (count for statement in statements if (count := statement.counts["NE"]) < total)
    sums = set(accumulate(others, initial=0))
    largest.total |= any(running + total in sums for running in sums)


def _total(variable: str, statements: list[_Statement]) -> int:
    stated = [statement.counts[variable] for statement in statements if statement.total]
    if stated and max(stated) >= max(statement.counts[variable] for statement in statements):
        return max(stated)
    total = 0
    seen = set()
    for statement in statements:
        key = (statement.counts.get("PN"), statement.counts.get("NE"))
        if key not in seen or (key[1] or _DISTINCTIVE) < _DISTINCTIVE:
            total += statement.counts[variable]
        seen.add(key)
    return total


def _statements(text: str, spans: Sequence[Span]) -> list[_Statement]:
    """Counts in pairs, where "two of nine nodes (2/9)" is one statement."""
    paired: list[tuple[int, _Statement]] = []
    ordered = sorted(span for span in spans if span.type in ("NE", "PN"))
    for place, (start, end, variable) in enumerate(ordered):
        value = read_value(variable, text[start:end])
        if value is None:
            continue
        last = paired[-1][1] if paired else None
        opens_fraction = (
            variable == "PN"
            and place + 1 < len(ordered)
            and text[end : min(ordered[place + 1].start, end + 5)].strip() in ("/", "of")
        )
        near = last is not None and start - last.end <= _PAIR_REACH
        if last and near and variable not in last.counts and not opens_fraction:
            last.fraction = text[last.end : start].strip() == "/"
            last.counts[variable] = int(value)
            last.end = end
        else:
            clause = _CLAUSE_END.split(text[max(0, start - 50) : start])[-1]
            total = _TOTAL_CUE.search(clause) is not None
            paired.append((start, _Statement({variable: int(value)}, end, total)))
    statements: list[_Statement] = []
    for start, statement in paired:
        if statements and _echoes(statement, statements[-1], start):
            statement.total |= statements.pop().total
        statements.append(statement)
    return statements


def _echoes(statement: _Statement, last: _Statement, start: int) -> bool:
    return (
        statement.fraction
        and not last.fraction
        and start - last.end <= _ECHO_REACH
        and last.counts.items() <= statement.counts.items()
    )
