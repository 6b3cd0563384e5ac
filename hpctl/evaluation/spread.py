"""How a score varies between runs of one arm."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from hpctl.evaluation.results import Result


class Spread(NamedTuple):
    arm: str
    over: str  # seeds or orders
    registry: str
    task: str
    metric: str
    runs: int
    mean: float
    sd: float
    min: float
    max: float


def spreads(
    results: Sequence[Result], families: Mapping[tuple[str, str], Sequence[str]]
) -> Iterator[Spread]:
    """``families`` has, for an arm and what was varied, the arms that are its runs."""
    for family, runs in families.items():
        values: dict[tuple[str, str, str], list[float]] = defaultdict(list)
        for result in results:
            if result.arm in runs:
                values[result.registry, result.task, result.metric].append(result.value)
        for score, each in values.items():
            if len(each) > 1:
                figures = fmean(each), stdev(each), min(each), max(each)
                yield Spread(*family, *score, len(each), *figures)
