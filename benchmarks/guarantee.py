"""Whether autocoded reports reach their target as often as promised, on generated cases.

A population is a large pool of cases, so the accuracy above any threshold is known exactly.
Validation sets are drawn from it, case by case.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from benchmarks.bench import Bench
from benchmarks.outcome import Outcome
from benchmarks.plots import Bars
from hpctl.data.shards.examples import runs
from hpctl.evaluation.thresholds import choose_threshold, count_outcomes

TARGET, ASSURANCE = 0.97, 0.9
Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Random = np.random.Generator


@dataclass(frozen=True)
class Population:
    """Each case's size. Then, case after case, each report's confidence and chance to be right."""

    sizes: Integers
    confidences: Floats
    chances: Floats

    def draw(self, random: Random, cases: int) -> tuple[Floats, NDArray[np.bool_], Integers]:
        """A validation set: each report's confidence, whether it is right, and its case.

        One draw decides all of a case's reports, so they are mostly right or wrong together.
        """
        drawn = random.integers(len(self.sizes), size=cases)
        reports = runs(self._starts[drawn], self.sizes[drawn])
        case_of = np.repeat(np.arange(cases), self.sizes[drawn])
        right = random.random(cases)[case_of] < self.chances[reports]
        return self.confidences[reports], right, case_of

    @cached_property
    def _starts(self) -> Integers:
        return self.sizes.cumsum() - self.sizes


def _graded(random: Random, sizes: Integers, ease: Floats, felt: Floats) -> Population:
    """``ease`` is a case's log odds of being right, and ``felt`` what the model takes it for."""
    own = random.normal(0, 0.5, sizes.sum())
    return Population(sizes, *(expit(np.repeat(each, sizes) + own) for each in (felt, ease)))


def _single(random: Random, cases: int) -> Population:
    ease = random.normal(3.5, 2, cases)
    return _graded(random, np.ones(cases, np.int64), ease, ease)


def _unrelated(random: Random, cases: int) -> Population:
    ease = random.normal(3.5, 2, cases)
    return _graded(random, 1 + random.poisson(1, cases), ease, ease)


def _hard(random: Random, cases: int) -> Population:
    is_hard, felt = random.random(cases) < 0.15, random.normal(4.5, 2, cases)
    return _graded(random, np.where(is_hard, 6, 1), felt - 2.5 * is_hard, felt - is_hard)


def _heavy_tailed(random: Random, cases: int) -> Population:
    sizes, felt = np.minimum(random.zipf(3, cases), 100), random.normal(4, 2, cases)
    return _graded(random, sizes, felt - np.log(sizes), felt)


def _just_short(sizes: Integers, risks: Floats) -> Population:
    """Whole cases are wrong, by their relative ``risks``. Any threshold has 5% too many errors."""
    sizes, risks = np.sort(sizes), risks[np.argsort(sizes)]
    errors = risks * 1.05 * (1 - TARGET) * sizes.sum() / (risks @ sizes)
    confidences = np.arange(len(sizes)) * (5**0.5 - 1) / 2 % 1  # even, for each size
    return Population(sizes, np.repeat(confidences, sizes), np.repeat(1 - errors, sizes))


def _short_single(random: Random, cases: int) -> Population:
    return _just_short(np.ones(cases, np.int64), np.ones(cases))


def _short_large(random: Random, cases: int) -> Population:
    is_large = random.random(cases) < 0.02
    return _just_short(np.where(is_large, 10, 1), np.where(is_large, 30.0, 1))


def _short_heavy_tailed(random: Random, cases: int) -> Population:
    sizes = np.minimum(random.zipf(2.5, cases), 50)
    return _just_short(sizes, sizes.astype(float))


def _short_rare(random: Random, cases: int) -> Population:
    is_large = random.random(cases) < 0.0005
    return _just_short(np.where(is_large, 50, 1), np.where(is_large, 100.0, 1))


POPULATIONS: dict[str, Callable[[Random, int], Population]] = {
    "one report a case": _single,
    "sizes unrelated to difficulty": _unrelated,
    "hard cases have six reports": _hard,
    "heavy-tailed sizes, larger is harder": _heavy_tailed,
    "just short, one report a case": _short_single,
    "just short, errors in cases of ten": _short_large,
    "just short, heavy-tailed sizes": _short_heavy_tailed,
    "just short, errors in rare cases of 50": _short_rare,
}


def _first_reports(confidences: Floats, right: NDArray[np.bool_], cases: Integers) -> Integers:
    firsts = np.unique(cases, return_index=True)[1]
    return count_outcomes(confidences[firsts], right[firsts])


METHODS: dict[str, Callable[[Floats, NDArray[np.bool_], Integers], Integers]] = {
    "hpctl": count_outcomes,
    "one report of each case": _first_reports,
}


def simulate(population: Population, method: str, cases: int, sets: int) -> dict[str, float]:
    """The share of validation sets that miss the target, and the mean share autocoded."""
    random, order = np.random.default_rng(1), np.argsort(-population.confidences)
    doubts, right = -population.confidences[order], population.chances[order].cumsum()
    missed, autocoded = 0, 0
    for _ in range(sets):
        counts = METHODS[method](*population.draw(random, cases))
        threshold = choose_threshold(counts, TARGET, ASSURANCE).threshold
        if threshold is not None:
            admitted = int(np.searchsorted(doubts, -threshold, side="right"))
            missed += bool(right[admitted - 1] < TARGET * admitted)
            autocoded += admitted
    return {"missed": missed / sets, "autocoded": autocoded / sets / len(doubts)}


def guarantee(bench: Bench) -> Outcome:
    """How often autocoded reports miss their target, over generated validation sets."""
    sets, sizes = bench.sized(1000, 2), (1000, 4000, 16_000)[: bench.sized(3, 1)]
    figures: dict[str, dict[str, dict[int, dict[str, float]]]] = {each: {} for each in METHODS}
    for name, make in POPULATIONS.items():
        population = make(np.random.default_rng(0), bench.sized(400_000, 2000))
        for method, by_population in figures.items():
            by_population[name] = {size: simulate(population, method, size, sets) for size in sizes}
    charts = [
        Bars(
            method,
            "share of validation sets that miss the target, at the worst size",
            {name: max(each["missed"] for each in runs.values()) for name, runs in found.items()},
        )
        for method, found in figures.items()
    ]
    return Outcome({"target": TARGET, "assurance": ASSURANCE, "sets": sets, **figures}, charts)
