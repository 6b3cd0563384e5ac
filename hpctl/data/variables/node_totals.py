"""A report's numbers of examined and positive nodes, from counts of stations and of totals."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from hpctl.data.variables.node_statements import Statement, node_statements
from hpctl.data.variables.stations import Station, differ
from hpctl.spans import Span

# Several stations often yield one node each. A bigger count that recurs was mostly said twice.
_DISTINCTIVE = 2


def node_totals(text: str, spans: Sequence[Span]) -> dict[str, int]:
    """NE and PN, where the spans give them: a stated total, or else the sum of the stations."""
    statements = node_statements(text, spans)
    _mark_unnamed_total([statement for statement in statements if "NE" in statement.counts])
    totals = {}
    for variable in ("NE", "PN"):
        stating = [statement for statement in statements if variable in statement.counts]
        if stating:
            totals[variable] = _total(variable, stating)
    if totals.get("PN", 0) > totals.get("NE", totals.get("PN", 0)):
        return {}
    return totals


def _mark_unnamed_total(statements: list[Statement]) -> None:
    """Mark the largest count as a total if it sums a run of the others, and is no station's."""
    if not statements:
        return
    largest = max(statements, key=lambda statement: statement.counts["NE"])
    total = largest.counts["NE"]
    others = [statement for statement in statements if statement.counts["NE"] < total]
    if all(differ(largest.station, other.station) for other in others):
        return
    examined = accumulate((other.counts["NE"] for other in others), initial=0)
    positive = accumulate((other.counts.get("PN", 0) for other in others), initial=0)
    sums = dict(zip(examined, positive, strict=True))
    most = largest.counts.get("PN", total)
    largest.total |= any(
        running + total in sums and sums[running + total] - sums[running] <= most
        for running in sums
    )


def _stated_total(variable: str, statements: list[Statement]) -> int:
    """The greatest total, or the sum of the totals of different stations if that is more."""
    totals = [
        (each.counts[variable], each.own_station)
        for each in statements
        # The nodes with metastases of one size are only a part of the positive ones.
        if each.total
        and (variable == "NE" or [kind for kind, _ in each.own_station].count("deposit") != 1)
    ]
    apart: list[tuple[int, Station]] = []
    for count, station in sorted(totals, key=lambda total: -total[0]):
        if station and all(differ(station, other) for _, other in apart):
            apart.append((count, station))
    return max([sum(count for count, _ in apart), *(count for count, _ in totals)])


def _total(variable: str, statements: list[Statement]) -> int:
    stated = _stated_total(variable, statements)
    if all(stated >= each.counts[variable] for each in statements):
        return stated
    total = 0
    seen: dict[tuple[int | None, int | None], set[Station]] = {}
    for statement in statements:
        key = (statement.counts.get("PN"), statement.counts.get("NE"))
        station = statement.station
        stations = seen.setdefault(key, set())
        is_new = all(differ(station, other) for other in stations)
        if is_new or (key[1] or _DISTINCTIVE) < _DISTINCTIVE:
            total += statement.counts[variable]
        stations.add(station)
    return total
