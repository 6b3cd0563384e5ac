"""Tables and figures of scores, which several sections make alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from hpctl.report.blocks import Cell, Figure
from hpctl.report.charts import Marks, dots, dots_height
from hpctl.report.wording import capital

MOST_ROWS = 40  # of registries in a figure


def rows_of(
    names: Sequence[str],
    columns: Sequence[str],
    cell: Callable[[str, str], Cell],
    title: Callable[[str], str] = str,
) -> list[list[Cell]]:
    """A row for each name that has anything to show."""
    rows = [[title(name), *(cell(name, column) for column in columns)] for name in names]
    return [row for row in rows if any(each is not None for each in row[1:])]


def dot_figure(
    name: str,
    title: str,
    note: str,
    rows: Sequence[str],
    by_panel: Mapping[str, Marks],
    across: str = "",
    whole_scale: bool = False,
) -> Iterator[Figure]:
    """Without the rows, arms and panels that have no mark, and nothing if none has."""
    series = [row for marks in by_panel.values() for row in marks.values()]
    kept = [k for k in range(len(rows)) if any(row[k] is not None for row in series)]
    filled = {
        capital(panel): {
            arm: [row[k] for k in kept]
            for arm, row in marks.items()
            if any(mark is not None for mark in row)
        }
        for panel, marks in by_panel.items()
    }
    if filled := {panel: marks for panel, marks in filled.items() if marks}:
        names = [rows[k] for k in kept]
        draw = partial(
            dots,
            rows=names,
            by_panel=filled,
            across=across,
            whole_scale=whole_scale,
        )
        yield Figure(name, title, note, dots_height(names, filled), draw)
