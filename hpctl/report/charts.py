"""The kinds of chart that several figures share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from hpctl.report.blocks import Estimate
from hpctl.report.style import INK, MUTED, label, look

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Canvas

# By arm, a mark or none for each row of a chart.
Marks = Mapping[str, Sequence[Estimate | float | None]]
_LEGEND_COLUMNS, _PANEL_COLUMNS = 5, 3


def panel_grid(count: int) -> tuple[int, int]:
    rows = -(-count // _PANEL_COLUMNS)
    return rows, -(-count // rows)


def panels_height(count: int) -> float:
    return 0.7 + max(2.1, 1.65 * panel_grid(count)[0])


def panels(canvas: Canvas, titles: Sequence[str], across: str, up: str) -> list[Axes]:
    """Small charts of one kind, with one label for each direction."""
    grid = panel_grid(len(titles))
    charts = [canvas.add_subplot(*grid, k + 1) for k in range(len(titles))]
    for chart, title in zip(charts, titles, strict=True):
        chart.set_title(label(title))
        chart.locator_params(nbins=4)
        chart.grid(axis="y")
    canvas.supxlabel(across, fontsize="medium")
    canvas.supylabel(up, fontsize="medium")
    return charts


def legend(canvas: Canvas, arms: Iterable[str], line: bool = False, marker: bool = True) -> None:
    from matplotlib.lines import Line2D

    keys = [
        Line2D(
            [],
            [],
            label=arm,
            color=look(arm).colour,
            marker=look(arm).marker if marker else "",
            linestyle="-" if line else "",
        )
        for arm in arms
    ]
    rows = -(-len(keys) // _LEGEND_COLUMNS)
    columns = -(-len(keys) // rows)
    length = 1.8 if line else 0.8
    canvas.legend(handles=keys, loc="outside upper center", ncols=columns, handlelength=length)


def name_rows(chart: Axes, names: Sequence[str]) -> None:
    chart.set_yticks(range(len(names)), [label(name) for name in names])
    chart.set_ylim(len(names) - 0.5, -0.5)
    chart.tick_params(axis="y", length=0)
    chart.spines["left"].set_visible(False)
    chart.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
    chart.grid(axis="x")


def _arms_a_row(marks: Marks) -> int:
    return max(sum(mark is not None for mark in row) for row in zip(*marks.values(), strict=True))


def _draw_marks(chart: Axes, marks: Marks) -> None:
    step = min(0.8 / len(marks), 0.22) if _arms_a_row(marks) > 1 else 0
    for number, (arm, row) in enumerate(marks.items()):
        shift = (number - (len(marks) - 1) / 2) * step
        colour, marker = look(arm)
        placed = [(k + shift, mark) for k, mark in enumerate(row) if mark is not None]
        spans = [(y, mark.low, mark.high) for y, mark in placed if isinstance(mark, Estimate)]
        if spans:
            chart.hlines(*zip(*spans, strict=True), color=colour, linewidth=1.2)
        values = [mark.value if isinstance(mark, Estimate) else mark for _, mark in placed]
        chart.plot(
            values, [y for y, _ in placed], marker, color=colour, markersize=4 if step else 5
        )


def _write_values(chart: Axes, marks: Marks) -> None:
    """In a column to the right, as in a forest plot."""
    for row in marks.values():
        for k, mark in enumerate(row):
            if isinstance(mark, Estimate):
                weight = "bold" if mark.direction else None
                place = chart.get_yaxis_transform()
                chart.text(1.02, k, f"{mark.point}  ", transform=place, va="center", weight=weight)


def _unnamed(rows: Sequence[str], by_panel: Mapping[str, Marks]) -> list[str]:
    """The arms that need a legend, since no row has their name."""
    return list({arm: None for marks in by_panel.values() for arm in marks if arm not in rows})


def dots_height(rows: Sequence[str], by_panel: Mapping[str, Marks]) -> float:
    arms = max(map(_arms_a_row, by_panel.values()), default=1)
    row = max(0.25 if len(rows) <= 12 else 0.17, 0.072 * arms + 0.06)
    return 0.65 + 0.3 * bool(_unnamed(rows, by_panel)) + len(rows) * row


def dots(
    canvas: Canvas,
    rows: Sequence[str],
    by_panel: Mapping[str, Marks],
    across: str,
    whole_scale: bool,
) -> None:
    """Panels side by side, with a dot and its interval for each row and arm.

    With ``whole_scale`` each runs from 0 to 1, so that they can be compared.
    """
    crowded = any(_arms_a_row(marks) > 1 for marks in by_panel.values())
    for number, (title, marks) in enumerate(by_panel.items()):
        chart = canvas.add_subplot(1, len(by_panel), number + 1, title=title, xlabel=across)
        name_rows(chart, rows)
        chart.tick_params(labelleft=not number)
        _draw_marks(chart, marks)
        for k in range(0, len(rows), 2):
            chart.axhspan(k - 0.5, k + 0.5, color=MUTED, alpha=0.06, linewidth=0, zorder=0)
        if any(isinstance(m, Estimate) and m.signed for row in marks.values() for m in row):
            chart.axvline(0, color=INK, linewidth=0.8, zorder=1)
            low, high = chart.get_xlim()
            chart.set_xlim(min(low, -0.05 * high), max(high, -0.05 * low))
        else:
            low, high = (-1, 2) if whole_scale else chart.get_xlim()
            chart.locator_params(axis="x", nbins=6)
            chart.set_xlim(max(low, -0.02), min(high, 1 + 0.03 * min(1 - low, 1)))
        if not crowded:
            _write_values(chart, marks)
    if arms := _unnamed(rows, by_panel):
        legend(canvas, arms)


def stacked_bars(
    canvas: Canvas,
    rows: Sequence[str],
    parts: Mapping[str, Sequence[float]],
    colours: Sequence[str],
) -> Axes:
    chart = canvas.add_subplot()
    starts = [0.0] * len(rows)
    name_rows(chart, rows)
    for (name, sizes), colour in zip(parts.items(), colours, strict=False):
        chart.barh(range(len(rows)), sizes, 0.68, starts, color=colour, label=name)
        starts = [start + size for start, size in zip(starts, sizes, strict=True)]
    canvas.legend(loc="outside upper center", ncols=len(parts), handlelength=1)
    return chart
