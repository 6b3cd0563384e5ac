"""Gathering what the report shows. Of a registry's shards, only counts leave its ranks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hpctl.corpus.splits import SPLITS
from hpctl.corpus.table import find_header, read_table
from hpctl.errors import UserError
from hpctl.evaluation.mistakes import confidence_curve, confusions, read_answers, score_groups
from hpctl.evaluation.results import read_differences, read_results
from hpctl.evaluation.support import supporting_cases
from hpctl.privacy.findings import Finding
from hpctl.report.evidence import Evidence, Holdings, Mistakes, Row, pooled_labels
from hpctl.report.suppression import suppressed
from hpctl.shards.examples import Reports
from hpctl.storage import from_text_cell, read_json
from hpctl.strategies.routes import Route
from hpctl.study.context import Context

_TEXT = {"arm", "registry", "registries", "trained_at", "over", "task", "metric"}
_WHOLE = {"hop", "rank", "runs"}


def read_rows(path: Path) -> list[Row]:
    """One of the run's tables about training, which may be absent or empty."""
    if not (path.exists() and path.stat().st_size):
        return []
    rows: list[Row] = []
    for line, cells in read_table(path, find_header(path, len).names):
        try:
            rows.append(
                {
                    name: from_text_cell(cell) if name in _TEXT
                    else int(cell) if name in _WHOLE
                    else float(cell or "nan")
                    for name, cell in cells.items()
                }
            )  # fmt: skip
        except ValueError:
            raise UserError(f"{path}, line {line} is damaged. Delete it and run again.") from None
    return rows


def main_routes(context: Context) -> dict[str, Route]:
    return {arm: route for arm, route in context.routes.items() if not route.variant_of}


def gather_holdings(context: Context) -> dict[str, Holdings]:
    """Every rank takes part."""

    def holdings(name: str) -> Holdings:
        shards = context.shards_of(name)
        labels = context.problem.label_cases(shards)
        return {
            "reports": context.prepared.census[name]["kept"],
            "cases": {s: len(set(Reports([shards], s).column("cases"))) for s in SPLITS},
            "labels": {
                task: {label: cases[label] for label in sorted(cases) if label}
                for task, cases in labels.items()
            },
        }

    own = context.layout.own if context.layout.group.is_leader else []
    shares = context.world.together(lambda: {name: holdings(name) for name in own})
    return dict(sorted(entry for share in shares for entry in share.items()))


def _mistakes(context: Context, evidence: Evidence) -> dict[tuple[str, str], Mistakes]:
    tasks, training = context.config.data.tasks, pooled_labels(evidence.holdings)
    return {
        (arm, task): Mistakes(
            list(score_groups(answers, training[task])),
            confusions(answers),
            confidence_curve(answers),
        )
        for arm in evidence.arms
        if tasks
        for task, answers in read_answers(context.folder.table("predictions", arm), tasks).items()
    }


def _thin_scores(context: Context) -> set[tuple[str, ...]]:
    least, problem = context.config.report.min_count, context.problem
    return {
        (arm, *score)
        for arm in (main_routes(context) if least > 1 else [])
        for predictions in problem.read_predictions(
            {kind: context.folder.table(kind, arm) for kind in problem.tables()}
        )
        for score, cases in supporting_cases(predictions).items()
        if cases < least
    }


def read_evidence(
    context: Context,
    note: str,
    holdings: Mapping[str, Holdings],
    audit: Mapping[str, Sequence[Finding]],
) -> Evidence:
    """From the run's pooled files, with whatever rests on too few cases taken out."""
    folder, routes = context.folder, main_routes(context)
    evidence = Evidence(
        context.config,
        routes,
        note,
        holdings,
        [each for each in read_results(folder.results) if each.arm in routes],
        [each for each in read_differences(folder.differences) if set(each[:2]) <= routes.keys()],
        spread=read_rows(folder.spread),
        audit=audit,
        record=read_json(folder.record, "run") if folder.record.exists() else {},
        data_digest=context.prepared.digest,
    )
    if not context.config.report.brief:
        evidence = replace(
            evidence,
            mistakes=_mistakes(context, evidence),
            trace=read_rows(folder.trace),
            validation=read_rows(folder.validation),
            times=read_rows(folder.times),
            utilisation=read_rows(folder.utilisation),
        )
    return suppressed(evidence, _thin_scores(context))
