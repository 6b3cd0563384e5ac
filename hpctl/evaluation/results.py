"""Scores with intervals for each arm, and the differences between arms."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpctl.config.schema import Unit
from hpctl.config.section import POOLED
from hpctl.corpus.table import read_table
from hpctl.errors import UserError
from hpctl.evaluation.bootstrap import Bootstrap, interval
from hpctl.evaluation.predictions import Predictions
from hpctl.evaluation.tally import Tally
from hpctl.storage import from_text_cell


class Result(NamedTuple):
    arm: str
    registry: str
    task: str
    metric: str
    value: float
    low: float
    high: float


class Difference(NamedTuple):
    """``arm`` minus ``baseline``, with two verdicts on whether they differ."""

    arm: str
    baseline: str
    registry: str
    task: str
    metric: str
    value: float
    low: float
    high: float
    paired_differs: bool  # the interval of the difference leaves out zero
    overlap_differs: bool  # the paper's rule: the arms' own intervals do not overlap


def _scopes(
    reports: list[tuple[str, str, str]], unit: Unit
) -> Iterator[tuple[str, NDArray[np.int64], NDArray[np.int64]]]:
    """Each registry and then all of them: its name, its reports, and each one's unit."""
    registries = np.array([registry for registry, _, _ in reports], object)
    # The reports are sorted, so a case's are side by side.
    keys = [report[:2] if unit == "case" else report for report in reports]
    units = np.cumsum([key != before for key, before in zip(keys, [keys[0], *keys], strict=False)])
    for name in sorted(set(registries) - {"", POOLED}):
        chosen = np.flatnonzero(registries == name)
        yield name, chosen, units[chosen] - units[chosen[0]]
    yield POOLED, np.arange(len(reports)), units


def score_arms(
    arms: Mapping[str, Predictions], bootstrap: Bootstrap, unit: Unit, unpaired: Container[str] = ()
) -> tuple[list[Result], list[Difference]]:
    """Two arms are compared wherever both were tested on the same reports."""
    results: dict[tuple[str, ...], Result] = {}
    alike: dict[object, tuple[str, NDArray[np.int64], dict[str, Tally]]] = {}
    for arm, predictions in arms.items():
        for scope, chosen, units in _scopes(predictions.reports, unit):
            tally = predictions.tally.of(chosen)
            values = tally.scores(tally.counts.sum(axis=0)[None])[0]
            lows, highs = interval(bootstrap.alone(tally, units, scope))
            for name, *figures in zip(tally.names, values, lows, highs, strict=True):
                if not np.isnan(figures[0]):
                    results[(arm, scope, *name)] = Result(arm, scope, *name, *map(float, figures))
            if arm in unpaired:
                continue
            reports = tuple(predictions.reports[report] for report in chosen)
            alike.setdefault((scope, reports), (scope, units, {}))[2][arm] = tally
    differences = []
    for scope, units, tallies in alike.values():
        if len(tallies) < 2:
            continue
        scored = zip(
            tallies.items(), bootstrap.paired(list(tallies.values()), units, scope), strict=True
        )
        resampled = {
            arm: dict(zip(tally.names, scores.T, strict=True)) for (arm, tally), scores in scored
        }
        for baseline, arm in combinations(tallies, 2):
            names = [
                name
                for name in resampled[arm]
                if all((each, scope, *name) in results for each in (arm, baseline))
            ]
            gaps = np.array(
                [resampled[arm][name] - resampled[baseline][name] for name in names]
            ).reshape(-1, bootstrap.resamples)
            for name, low, high in zip(names, *interval(gaps.T).tolist(), strict=True):
                differences.append(
                    _difference(
                        results[(arm, scope, *name)], results[(baseline, scope, *name)], low, high
                    )
                )
    return list(results.values()), differences


def _difference(ours: Result, theirs: Result, low: float, high: float) -> Difference:
    return Difference(
        ours.arm, theirs.arm, ours.registry, ours.task, ours.metric,
        ours.value - theirs.value, low, high,
        paired_differs=low > 0 or high < 0,
        overlap_differs=ours.low > theirs.high or ours.high < theirs.low,
    )  # fmt: skip


def _typed_rows(path: Path, row_type: type[Result] | type[Difference]) -> Iterator[list[object]]:
    for line, cells in read_table(path, row_type._fields):
        try:
            yield [
                float(cell) if name in ("value", "low", "high")
                else cell == "true" if name.endswith("_differs")
                else from_text_cell(cell)
                for name, cell in cells.items()
            ]  # fmt: skip
        except ValueError:
            raise UserError(f"{path}, line {line} is damaged. Delete it and run again.") from None


def read_results(path: Path) -> list[Result]:
    return [Result._make(row) for row in _typed_rows(path, Result)]


def read_differences(path: Path) -> list[Difference]:
    return [Difference._make(row) for row in _typed_rows(path, Difference)]
