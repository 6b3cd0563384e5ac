"""Scores for each task of the classifier, or each variable of the tagger."""

from __future__ import annotations

from collections.abc import Iterator

from hpctl.config.section import POOLED
from hpctl.report.blocks import Block, Cell, Table
from hpctl.report.evidence import Evidence
from hpctl.report.sections.common import MOST_ROWS, dot_figure, rows_of
from hpctl.report.wording import capital

_NOTE = "All test reports together, with 95% intervals."
_WIDEST = 8  # tasks side by side


def task_table(
    evidence: Evidence, metric: str, title: str, note: str = _NOTE, folded: bool = False
) -> Table:
    tasks = evidence.tasks_with(metric)
    name = f"{metric.replace('_', '-')}-by-task"
    arms = [
        arm for arm in evidence.arms if any(evidence.score(arm, POOLED, metric, t) for t in tasks)
    ]
    if len(tasks) <= _WIDEST and evidence.is_classifier:
        rows = rows_of(arms, tasks, lambda arm, task: evidence.score(arm, POOLED, metric, task))
        return Table(title, ["arm", *tasks], rows, name, note, folded)
    rows = rows_of(tasks, arms, lambda task, arm: evidence.score(arm, POOLED, metric, task))
    corner = "task" if evidence.is_classifier else "variable"
    return Table(title, [corner, *arms], rows, name, note, folded)


def _at_each_registry(evidence: Evidence, noun: str) -> Table:
    rows: list[list[Cell]] = [
        [task, at, arm, *scores]
        for task in evidence.tasks_with("micro_f1")
        for at in evidence.registries
        for arm in evidence.key_arms
        if any(scores := [evidence.score(arm, at, metric, task) for metric in evidence.metrics])
    ]
    header = [noun, "registry", "arm", *evidence.metrics.values()]
    title = f"Scores by {noun} at each registry"
    note = "The file results.csv has every arm."
    return Table(title, header, rows, "scores-by-task-and-registry", note, folded=True)


def blocks(evidence: Evidence) -> Iterator[Block]:
    tasks = evidence.tasks_with("micro_f1")
    noun = "task" if evidence.is_classifier else "variable"
    if len(tasks) > 1:
        drawn = tasks[:MOST_ROWS]
        yield from dot_figure(
            "scores-by-task",
            f"Scores by {noun}",
            _NOTE + f" These are the first {MOST_ROWS}." * (drawn != tasks),
            drawn,
            {
                name: {
                    arm: [evidence.score(arm, POOLED, metric, task) for task in drawn]
                    for arm in evidence.key_arms
                }
                for metric, name in evidence.metrics.items()
            },
        )
        for metric, name in evidence.metrics.items():
            yield task_table(evidence, metric, f"{capital(name)} by {noun}")
        if not evidence.is_classifier:
            for metric in ("precision", "recall"):
                yield task_table(evidence, metric, f"{capital(metric)} by {noun}", folded=True)
        if len(evidence.registries) > 1:
            yield _at_each_registry(evidence, noun)
    yield task_table(evidence, "answer_rate", "Share of recorded values that got an answer")
    yield task_table(evidence, "agreement", "Share of answers that agree with the record")
