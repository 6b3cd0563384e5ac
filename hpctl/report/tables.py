"""The compact tables that the terminal shows."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from hpctl.config.schema import Config
from hpctl.config.section import MEAN, POOLED
from hpctl.evaluation.kappa import Kappa
from hpctl.evaluation.results import Difference, Result
from hpctl.evaluation.tally import ANSWERS, AUTOCODING
from hpctl.federation.routes import curve_arms, source_arm
from hpctl.report.blocks import Table
from hpctl.report.evidence import Row
from hpctl.report.wording import capital

_F1 = ("micro_f1", "macro_f1")


def _pivot(title: str, corner: str, entries: Iterable[tuple[str, str, str]]) -> Table:
    """From each entry's row, column and text. Entries in one cell are joined by a slash."""
    cells: dict[tuple[str, str], list[str]] = {}
    for row, column, text in entries:
        cells.setdefault((row, column), []).append(text)
    names, columns = (list(dict.fromkeys(key[k] for key in cells)) for k in (0, 1))
    rows = [
        [name, *("/".join(cells.get((name, column), [])) for column in columns)] for name in names
    ]
    return Table(title, [corner, *columns], rows)


def _with_interval(result: Result) -> str:
    return f"{result.value:.3f} ({result.low:.3f}, {result.high:.3f})"


def _short(result: Result) -> str:
    return f"{result.value:.3f}".removeprefix("0")


def _overall(results: Iterable[Result]) -> str:
    """The task that stands for all: a classifier's mean, or a tagger's spans of every type."""
    return MEAN if any(each.task == MEAN for each in results) else POOLED


def _against_first(differences: Sequence[Difference], first: str, task: str) -> Table:
    rows = [
        [
            each.arm,
            each.metric,
            f"{each.value:+.3f} ({each.low:+.3f}, {each.high:+.3f})",
            *(
                "yes" if differs else "no"
                for differs in (each.paired_differs, each.overlap_differs)
            ),
        ]
        for each in differences
        if (each.baseline, each.registry, each.task) == (first, POOLED, task) and each.metric in _F1
    ]
    header = ["arm", "metric", "difference", "paired", "overlap rule"]
    return Table(f"Difference from {first}, and whether each test finds one", header, rows)


def _autocoding_by_registry(results: Sequence[Result]) -> list[Table]:
    """For the first task that is autocoded. The page has the others."""
    accuracies = [each for each in results if each.metric == AUTOCODING[1]]
    task = accuracies[0].task if accuracies else ""
    entries = ((each.arm, each.registry, _short(each)) for each in accuracies if each.task == task)
    table = _pivot(f"Accuracy of autocoded {task}, by registry", "arm", entries)
    return [table] if len({each.registry for each in results} - {POOLED}) > 1 else []


def summary_tables(
    results: Sequence[Result], differences: Sequence[Difference], where: str = "all registries"
) -> list[Table]:
    overall = _overall(results)
    shown, name = (_F1, "Micro/macro F1") if overall == MEAN else (_F1[:1], "Span F1")
    over = "mean over tasks" if overall == MEAN else "all span types"

    def by_arm(
        title: str, column: str, cell: Callable[[Result], str], chosen: Iterable[Result]
    ) -> Table:
        return _pivot(
            title, "arm", ((each.arm, getattr(each, column), cell(each)) for each in chosen)
        )

    pooled = [each for each in results if each.registry == POOLED]
    by_task = [each for each in pooled if each.task != overall and each.metric in shown]
    by_registry = [
        each
        for each in results
        if each.registry != POOLED and each.task == overall and each.metric in shown
    ]
    answers, autocoded = (
        [each for each in pooled if each.metric in kind] for kind in (ANSWERS, AUTOCODING)
    )
    tables = [
        by_arm(f"{name} by task, {where}", "task", _short, by_task),
        by_arm(f"{name} by registry, {over}", "registry", _short, by_registry),
        by_arm(
            "Share of recorded values answered / share of answers that agree",
            "task",
            _short,
            answers,
        ),
        by_arm(f"Share autocoded / its accuracy, {where}", "task", _short, autocoded),
        *_autocoding_by_registry(results),
        by_arm(
            f"{capital(where)}, {over}, with 95% intervals",
            "metric",
            _with_interval,
            (each for each in pooled if each.task == overall),
        ),
        *([_against_first(differences, results[0].arm, overall)] if results else []),
    ]
    return [table for table in tables if table.rows]


def _experiment_tables(config: Config, results: Sequence[Result]) -> list[Table]:
    overall = _overall(results)
    transfer = config.study.transfer
    scores = {
        (each.arm, each.registry): each
        for each in results
        if (each.task, each.metric) == (overall, _F1[0])
    }
    registries = sorted({registry for _, registry in scores} - {POOLED})
    matrix = [
        (home, at, scores.get((source_arm(home), at))) for home in registries for at in registries
    ]
    entries = [(home, at, _with_interval(score)) for home, at, score in matrix if score]
    tables = [_pivot("Micro F1 where trained (rows) and tested (columns)", "trained at", entries)]
    if transfer:
        curves = curve_arms(config, transfer)
        points = [
            (curve, f"{percent}%", arm)
            for curve, arms in curves.items()
            for percent, arm in arms.items()
        ]
        target, source = transfer.target, transfer.source
        before = scores.get((source_arm(source), source))
        at_target = [
            (curve, share, _short(scores[arm, target]))
            for curve, share, arm in points
            if (arm, target) in scores
        ]
        at_source = [
            (curve, share, f"{scores[arm, source].value - before.value:+.3f}")
            for curve, share, arm in points
            if before and (arm, source) in scores
        ]
        tables += [
            _pivot(f"Micro F1 at {target}, by the share of its training cases", "curve", at_target),
            _pivot(f"Change in micro F1 at {source} after transfer", "curve", at_source),
        ]
    return [table for table in tables if table.rows]


def spread_table(spread: Sequence[Row], task: str, metrics: Mapping[str, str]) -> Table:
    """``metrics`` gives the name of each that is shown."""
    figures = ["runs", "mean", "sd", "min", "max"]
    rows = [
        [row["arm"], row["over"], metrics[row["metric"]], *(row[name] for name in figures)]
        for row in spread
        if (row["registry"], row["task"]) == (POOLED, task) and row["metric"] in metrics
    ]
    note = (
        "All test reports together. The other tables show the first seed, and the order of "
        "registries that was best on validation."
    )
    header = ["arm", "over", "metric", *figures]
    return Table("Spread between repeated runs", header, rows, "spread", note)


def study_tables(
    config: Config,
    arms: Collection[str],
    results: Sequence[Result],
    differences: Sequence[Difference],
    spread: Sequence[Row],
) -> list[Table]:
    """``arms`` are those that belong to no experiment."""
    # By hand-off a registry scores only its own reports, though the ring has others.
    registries = {each.registry for each in results} - {POOLED}
    summary = summary_tables(
        [each for each in results if each.arm in arms],
        [each for each in differences if each.arm in arms],
        f"at {min(registries)}" if len(registries) == 1 else "all registries",
    )
    overall = _overall(results)
    repeats = spread_table(spread, overall, {name: name for name in _F1[: 1 + (overall == MEAN)]})
    return [*summary, *[repeats] * bool(repeats.rows), *_experiment_tables(config, results)]


def kappa_table(kappas: Sequence[Kappa]) -> Table:
    def who(kappa: Kappa) -> str:
        return (
            "Fleiss"
            if kappa.statistic == "fleiss"
            else f"Cohen, {' and '.join(map(str, kappa.annotators))}"
        )

    entries = (
        (who(each), each.type, "" if math.isnan(each.value) else f"{each.value:.3f}")
        for each in kappas
    )
    return _pivot("Kappa over tokens, by span type", "statistic", entries)
