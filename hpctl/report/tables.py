"""The tables that the terminal and the page both show."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hpctl.config.schema import MEAN, POOLED
from hpctl.evaluation.results import Difference, Result


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


def _pivot(
    title: str,
    results: Sequence[Result],
    column: Callable[[Result], str],
    cell: Callable[[list[Result]], str],
) -> Table:
    cells: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        cells.setdefault((result.arm, column(result)), []).append(result)
    arms, columns = (list(dict.fromkeys(key[k] for key in cells)) for k in (0, 1))
    rows = [[arm, *(cell(cells.get((arm, name), [])) for name in columns)] for arm in arms]
    return Table(title, ["arm", *columns], rows)


def _with_interval(results: list[Result]) -> str:
    return "".join(f"{each.value:.3f} ({each.low:.3f}, {each.high:.3f})" for each in results)


def _micro_and_macro(results: list[Result]) -> str:
    return "/".join(f"{each.value:.3f}".removeprefix("0") for each in results)


def _against_first(differences: Sequence[Difference]) -> Table:
    first = differences[0].baseline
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
        if (each.baseline, each.registry, each.task) == (first, POOLED, MEAN)
    ]
    header = ["arm", "metric", "difference", "paired", "overlap rule"]
    return Table(
        f"Difference from {first} in that mean, and whether each test finds one", header, rows
    )


def summary_tables(results: Sequence[Result], differences: Sequence[Difference]) -> list[Table]:
    pooled = [each for each in results if each.registry == POOLED]
    by_task = [each for each in pooled if each.task != MEAN]
    by_registry = [each for each in results if each.registry != POOLED and each.task == MEAN]
    overall = [each for each in pooled if each.task == MEAN]
    tables = [
        _pivot(
            "Micro/macro F1 by task, all registries", by_task, lambda r: r.task, _micro_and_macro
        ),
        _pivot(
            "Micro/macro F1 by registry, mean over tasks",
            by_registry,
            lambda r: r.registry,
            _micro_and_macro,
        ),
        _pivot(
            "Mean over tasks, all registries, with 95% intervals",
            overall,
            lambda r: r.metric,
            _with_interval,
        ),
        *([_against_first(differences)] if differences else []),
    ]
    return [table for table in tables if table.rows]
