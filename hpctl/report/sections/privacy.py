"""Accuracy against privacy: each arm's score, by what it lets out of a registry."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from hpctl.report.blocks import Block, Figure
from hpctl.report.charts import Marks, dots, dots_height
from hpctl.report.evidence import ALONE, Evidence
from hpctl.report.style import look
from hpctl.report.wording import capital, listed

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas


def _exposure(evidence: Evidence, name: str) -> tuple[int, str]:
    """What leaves a registry under an arm, and its rank from the least."""
    route = evidence.routes[name]
    privacy = evidence.config.train.privacy
    if route.joins or route.newcomer:
        return _exposure(evidence, route.parent or route.joins[0])
    if route.pooled:
        return 4, "reports"
    if route.arm.shares_patient_data:
        return 3, "weights and reports' words"
    if privacy and route.is_private:
        return 1, f"weights at epsilon {privacy.epsilon:g}"
    return (2, "weights with no proof") if route.arm.travels else (0, "nothing")


def _draw(
    canvas: Canvas,
    arms: list[str],
    marks: Marks,
    leaves: list[str],
    metric: str,
    alone: float | None,
) -> None:
    dots(canvas, arms, {"": marks}, capital(metric), whole_scale=False)
    chart = canvas.axes[0]
    if alone is not None:
        chart.axvline(alone, color=look(ALONE).colour, linestyle="--", linewidth=1, zorder=1)
    place = chart.get_yaxis_transform()
    chart.text(1.16, -0.6, "What leaves", transform=place, va="bottom", weight="bold")
    for row, what in enumerate(leaves):
        chart.text(1.16, row, what, transform=place, va="center")


def _about_private_arms(evidence: Evidence, arms: list[str]) -> str:
    """Why their scores are not like those of the others."""
    routes, privacy = evidence.routes, evidence.config.train.privacy
    private = [f"`{arm}`" for arm in arms if routes[arm].arm.noise and routes[arm].is_trained]
    if not (privacy and private):
        return ""
    said = (
        f"Under {listed(private)} it is proved, at epsilon {privacy.epsilon:g}, that no one case "
        "changes the model much. That takes a simpler model, which is linear in the words of the "
        "codes' names, and noise. The noise costs most where cases are few, so the model can score "
        "below each registry alone."
    )
    if not evidence.config.study.personalise:
        said += " `study.personalise` joins it with each registry's own model, which stays at home."
    return said


def blocks(evidence: Evidence) -> Iterator[Block]:
    scored = [arm for arm in evidence.arms if evidence.score(arm)]
    arms = sorted(scored, key=lambda arm: _exposure(evidence, arm))
    if len(arms) < 2:
        return
    marks = {arm: [evidence.score(arm) if row == arm else None for row in arms] for arm in arms}
    alone = evidence.score(ALONE)
    note = "From the most private arm at the top to the least, with 95% intervals."
    if alone:
        note += " The dashed line is each registry alone: sharing pays only to its right."
    draw = partial(
        _draw,
        arms=arms,
        marks=marks,
        leaves=[_exposure(evidence, arm)[1] for arm in arms],
        metric=evidence.metrics["micro_f1"],
        alone=alone.value if alone else None,
    )
    height = dots_height(arms, {"": marks})
    yield Figure("accuracy-and-privacy", "Accuracy against privacy", note, height, draw)
    yield _about_private_arms(evidence, arms)
