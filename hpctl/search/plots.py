"""A search's history, and what mattered in it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from hpctl.report.blocks import Figure
from hpctl.report.figures import save_figure
from hpctl.report.style import COLOURS, MUTED

_BLUE = COLOURS["cyclic-public"]


def write_plots(
    folder: Path, metric: str, trials: Sequence[FrozenTrial], importances: Mapping[str, float]
) -> None:
    def points(state: TrialState) -> tuple[list[int], list[float]]:
        scores = {t.number: t.value for t in trials if t.state == state and t.value is not None}
        return list(scores), list(scores.values())

    def history(canvas: Any) -> None:
        axes = canvas.subplots()
        numbers, values = points(TrialState.COMPLETE)
        best = list(accumulate(values, min if metric == "loss" else max))
        axes.plot(numbers, values, "o", color=_BLUE, label="finished")
        axes.plot(*points(TrialState.PRUNED), "x", color=MUTED, label="pruned, at its last epoch")
        last = trials[-1].number
        axes.step(
            [*numbers, last], [*best, best[-1]], where="post", color=_BLUE, label="best so far"
        )
        axes.set(xlabel="trial", ylabel=f"validation {metric}")
        axes.locator_params(axis="x", integer=True)
        canvas.legend(loc="outside upper center", ncols=3)

    def importance(canvas: Any) -> None:
        axes = canvas.subplots()
        axes.barh(list(importances)[::-1], list(importances.values())[::-1], color=_BLUE)
        axes.set(
            xlim=(0, 1), xlabel="importance" if importances else "too few trials differ to tell"
        )

    save_figure(folder, Figure(name="history", title="History", note="", height=3, draw=history))
    height = 1 + 0.3 * len(importances)
    save_figure(
        folder,
        Figure(name="importance", title="Importance", note="", height=height, draw=importance),
    )
