"""How each model fared on validation reports as it trained and travelled."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from hpctl.report.blocks import Block, Figure
from hpctl.report.charts import legend, panels, panels_height
from hpctl.report.evidence import Evidence, Row
from hpctl.report.style import look
from hpctl.report.wording import capital

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Canvas

# An arm, and the rows of one of its models.
Line = tuple[str, Sequence[Row]]
_MOST_PANELS = 9


def _split(rows: Iterable[Row], column: str) -> dict[object, list[Row]]:
    parts: dict[object, list[Row]] = {}
    for row in rows:
        parts.setdefault(row[column], []).append(row)
    return parts


def _look_past_the_start(chart: Axes) -> None:
    """The first twentieth of a line is so steep that it would flatten the rest."""
    lines = [np.asarray(line.get_ydata()) for line in chart.get_lines()]
    later = np.concatenate([values[len(values) // 20 :] for values in lines])
    later = later[np.isfinite(later)]
    if len(later) and (margin := 0.06 * np.ptp(later)):
        chart.set_ylim(later.min() - margin, later.max() + margin)


def _draw_means(canvas: Canvas, lines: Sequence[Line], clock: str, metric: str) -> None:
    for number, (column, name) in enumerate({"loss": "loss", "micro_f1": metric}.items()):
        chart = canvas.add_subplot(1, 2, number + 1, title=capital(name), xlabel=capital(clock))
        for arm, rows in lines:
            steps = _split(rows, clock).values()
            colour, marker = look(arm)
            times, means = ([fmean(r[key] for r in s) for s in steps] for key in (clock, column))
            chart.plot(times, means, color=colour, marker=marker, markevery=[-1], linewidth=1.1)
        _look_past_the_start(chart)
        chart.locator_params(axis="x", integer=True, nbins=6)
        chart.locator_params(axis="y", nbins=6)
        chart.grid(axis="y")
    legend(canvas, dict(lines), line=True)


def _draw_registries(
    canvas: Canvas, lines: Sequence[Line], names: Sequence[str], metric: str
) -> None:
    for chart, name in zip(panels(canvas, names, "Hop", capital(metric)), names, strict=True):
        for arm, rows in lines:
            here = [row for row in rows if row["registry"] == name]
            home = [k for k, row in enumerate(here) if row["trained_at"] == name]
            chart.plot(
                *([row[column] for row in here] for column in ("hop", "micro_f1")),
                color=look(arm).colour,
                linewidth=0.9,
                marker=look(arm).marker,
                markersize=3 if len(home) < 30 else 1.8,
                markevery=home,
            )
        _look_past_the_start(chart)
        chart.locator_params(axis="x", integer=True)
    legend(canvas, dict(lines), line=True)


def _by_hop(evidence: Evidence, metric: str) -> Iterator[Block]:
    traced = _split(sorted(evidence.trace, key=lambda row: row["hop"]), "arm")
    lines = [(arm, traced[arm]) for arm in evidence.arms if arm in traced]
    if not lines:
        return
    yield (
        "A hop is one turn of training at one registry. An acyclic model stays at each registry "
        "until its validation loss there stops falling or it reaches the limit on epochs, and may "
        "forget the earlier ones. A cyclic model keeps moving."
        + " Up to nine registries are scored, and short hops in one cycle of every other epoch."
        * (not evidence.config.study.trace_every_hop)
    )
    yield Figure(
        "loss-by-hop",
        "Validation loss by hop",
        "The mean over registries, each on a fixed sample of its validation reports. A marker "
        "shows where training stopped; the model that is kept may be from an earlier hop. The "
        "first hops may lie off the scale.",
        3.0,
        partial(_draw_means, lines=lines, clock="hop", metric=metric),
    )
    # One arm of each kind, with the headline's vocabulary where there is a choice.
    words = evidence.routes[evidence.headline].arm.vocabulary if evidence.headline else None
    ranked = sorted(lines, key=lambda line: evidence.routes[line[0]].arm.vocabulary == words)
    kinds = {evidence.routes[arm].arm.route: arm for arm, _ in ranked}
    chosen = [line for line in lines if line[0] in kinds.values()]
    seen = _split(evidence.trace, "registry")
    if names := [name for name in evidence.largest(_MOST_PANELS) if name in seen]:
        yield Figure(
            "registries-by-hop",
            "Each registry's score after a hop",
            "On the same samples. A marker is a hop at that registry itself."
            + evidence.left_out(_MOST_PANELS),
            panels_height(len(names)),
            partial(_draw_registries, lines=chosen, names=names, metric=metric),
        )


def _by_epoch(evidence: Evidence, metric: str) -> Iterator[Block]:
    """Of the models that start afresh, so that their epochs count the same passes over the data."""
    validated = _split(sorted(evidence.validation, key=lambda row: row["epochs"]), "arm")
    lines: list[Line] = []
    for arm in evidence.arms:
        route = evidence.routes[arm]
        rows = validated.get(arm)
        if rows and not any(leg.arrives for leg in route.legs):
            models = [rows] if route.shared_model else _split(rows, "registry").values()
            lines += [(arm, model) for model in models]
    if lines:
        yield Figure(
            "loss-by-epoch",
            "Validation loss by epoch",
            "These validations decided when to stop. An epoch is one pass over a model's training "
            "reports. Where each registry has its own model, each has a line.",
            3.0,
            partial(_draw_means, lines=lines, clock="epochs", metric=metric),
        )


def blocks(evidence: Evidence) -> Iterator[Block]:
    metric = evidence.metrics["micro_f1"]
    yield from _by_hop(evidence, metric)
    yield from _by_epoch(evidence, metric)
