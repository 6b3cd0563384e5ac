"""Charts as plain data, and drawing a row of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpctl.storage import atomic


@dataclass(frozen=True)
class Bars:
    title: str
    unit: str
    values: Mapping[str, float]

    def draw(self, axes: Axes) -> None:
        bars = axes.barh(list(self.values), list(self.values.values()))
        axes.bar_label(
            bars, fmt=lambda value: f"{value:,.0f}" if value >= 100 else f"{value:.3g}", padding=3
        )
        axes.set(title=self.title, xlabel=self.unit)
        axes.margins(x=0.2)
        axes.invert_yaxis()


@dataclass(frozen=True)
class Stacks:
    title: str
    unit: str
    values: Mapping[str, Mapping[str, float]]  # by bar, then by part

    def draw(self, axes: Axes) -> None:
        ends = [0.0] * len(self.values)
        for part in next(iter(self.values.values()), {}):
            widths = [parts[part] for parts in self.values.values()]
            axes.barh(list(self.values), widths, left=ends, label=part)
            ends = [end + width for end, width in zip(ends, widths, strict=True)]
        axes.set(title=self.title, xlabel=self.unit)
        axes.invert_yaxis()
        axes.legend(frameon=False)


@dataclass(frozen=True)
class Lines:
    """On logarithmic axes. Projected lines are dashed."""

    title: str
    across: str
    unit: str
    lines: Mapping[str, Mapping[int, float]]
    projected: bool = False

    def draw(self, axes: Axes) -> None:
        style = "--" if self.projected else "o-"
        for name, points in self.lines.items():
            axes.plot(list(points), list(points.values()), style, label=name)
        axes.set(title=self.title, xlabel=self.across, ylabel=self.unit)
        axes.set_xscale("log", base=2)
        axes.set_yscale("log", base=2)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:,.10g}")
        axes.legend(frameon=False)


Chart = Bars | Stacks | Lines


def draw(path: Path, charts: Sequence[Chart], caption: str) -> None:
    style = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "hpctl"}
    with matplotlib.rc_context(style | {"axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(2 + 4.5 * len(charts), 3.6), layout="constrained")
        for chart, axes in zip(
            charts, figure.subplots(1, len(charts), squeeze=False)[0], strict=True
        ):
            chart.draw(axes)
        figure.supxlabel(caption, size=7)
        with atomic(path) as partial:
            figure.savefig(partial, format="svg", metadata={"Date": None})
