"""Each arm's scores, over all registries and at each, and the differences between arms."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

from hpctl.config.section import POOLED
from hpctl.report.blocks import Block, Cell, Table
from hpctl.report.evidence import ALONE, POOLING, Evidence
from hpctl.report.sections.common import MOST_ROWS, dot_figure, rows_of
from hpctl.report.tables import spread_table
from hpctl.report.wording import capital, scope

_MACRO = (
    " A resample lacks some of the rarest classes, so the interval of a macro F1 sits high, and "
    "can lie above its value."
)
_CROWD = 8  # with more registries than this, a figure has room for the key arms only


def _pooled(evidence: Evidence) -> Iterator[Block]:
    arms, metrics = evidence.arms, evidence.metrics
    if not evidence.is_classifier:
        metrics = {**metrics, "precision": "precision", "recall": "recall"}
    note = "All test reports together, with 95% intervals."
    by_percentiles = evidence.config.evaluate.macro_interval == "percentile"
    yield from dot_figure(
        "scores",
        "Scores by arm",
        note + _MACRO * (evidence.is_classifier and by_percentiles),
        arms,
        {
            name: {
                arm: [evidence.score(arm, POOLED, metric) if arm == row else None for row in arms]
                for arm in arms
            }
            for metric, name in metrics.items()
        },
    )
    scores = rows_of(arms, list(metrics), lambda arm, metric: evidence.score(arm, POOLED, metric))
    rows = [[arm, evidence.routes[str(arm)].arm.description, *cells] for arm, *cells in scores]
    header = ["arm", "what happens", *metrics.values()]
    yield Table("The arms and their scores", header, rows, "scores", note)
    if cut_short := [arm for arm in arms if arm in evidence.at_limit]:
        yield (
            f"Training reached its limit (`train.max_epochs`: {evidence.config.train.max_epochs}) "
            f"in {', '.join(cut_short)}. More epochs might give higher scores."
        )


def _by_registry(evidence: Evidence) -> Iterator[Block]:
    names = evidence.largest(MOST_ROWS)
    note = "On each one's own test reports, with 95% intervals."
    arms = evidence.arms if len(names) <= _CROWD else evidence.key_arms
    yield from dot_figure(
        "scores-by-registry",
        "Scores by registry",
        note + evidence.left_out(MOST_ROWS),
        names,
        {
            name: {arm: [evidence.score(arm, at, metric) for at in names] for arm in arms}
            for metric, name in evidence.metrics.items()
        },
    )
    for metric, name in evidence.metrics.items():
        scores = {
            (arm, at): evidence.score(arm, at, metric)
            for arm in evidence.arms
            for at in evidence.registries
        }
        by_arm = [[arm, *(scores[arm, at] for at in evidence.registries)] for arm in evidence.arms]
        header, *rows = [["arm", *evidence.registries], *by_arm]
        if len(names) > _CROWD:
            header, *rows = map(list, zip(["registry", *header[1:]], *rows, strict=True))
        if any(scores.values()):
            file = f"{metric.replace('_', '-')}-by-registry"
            title = f"{capital(name)} by registry"
            yield Table(title, list(map(str, header)), rows, file, note, len(names) > _CROWD)


def _differences(evidence: Evidence) -> Iterator[Block]:
    arms, metrics = evidence.arms, evidence.metrics
    baselines = [arm for arm in (ALONE, POOLING) if arm in arms] or arms[:1]
    columns = {
        f"{name} against {baseline}": (baseline, POOLED, metric)
        for baseline in baselines
        for metric, name in metrics.items()
    }
    note = (
        "Both arms are scored on the same cases. A difference is bold if its 95% interval "
        "leaves out zero, with no correction for the number of comparisons."
    )
    rows = rows_of(arms, list(columns), lambda arm, column: evidence.gap(arm, *columns[column]))
    yield Table("Paired differences", ["arm", *columns], rows, "differences", note)
    if (arm := evidence.headline) and len(evidence.registries) > 1:
        others = {title: (to, metric) for title, (to, _, metric) in columns.items() if to != arm}
        yield Table(
            f"Paired differences of {arm}, by registry",
            ["registry", *others],
            rows_of(
                [*evidence.registries, POOLED],
                list(others),
                lambda at, column: evidence.gap(arm, others[column][0], at, others[column][1]),
                scope,
            ),
            "differences-by-registry",
            note,
            folded=True,
        )
    apart = {each[:5] for each in evidence.differences if each.overlap_differs}
    pairs: list[list[Cell]] = [
        [arm, baseline, name, gap, "yes" if key in apart else "no"]
        for baseline, arm in combinations(arms, 2)
        for metric, name in metrics.items()
        if (gap := evidence.gap(arm, baseline, POOLED, metric))
        for key in [(arm, baseline, POOLED, evidence.overall, metric)]
    ]
    yield Table(
        "Every pair of arms",
        ["arm", "minus", "metric", "difference", "own intervals apart"],
        pairs,
        "pairs",
        f"{note} The last column is the stricter rule of Alawad et al.",
        folded=True,
    )


def blocks(evidence: Evidence) -> Iterator[Block]:
    if len(evidence.arms) > 1:
        yield "An arm is one way to train. All arms are scored on the same test reports."
    yield from _pooled(evidence)
    if len(evidence.registries) > 1:
        yield from _by_registry(evidence)
    yield from _differences(evidence)
    yield spread_table(evidence.spread, evidence.overall, evidence.metrics)
