"""The percentile bootstrap, on counts, with the resamples split across ranks."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hpctl.evaluation.tally import Scores, Tally
from hpctl.parallel.group import Group
from hpctl.streams import draw_bits, generator

_BLOCK = 32  # resamples scored at once
# A cell's count costs as much to draw as about 16 units, and a multinomial's set-up as 3,000.
_LARGE_CELL, _WORTH_A_STEP = 16, 3000


def _by_unit(tally: Tally, units: NDArray[np.int64]) -> sparse.csr_array:
    """The counts of each unit, given each report's unit."""
    reports = len(units)
    return sparse.csr_array((np.ones(reports), (units, np.arange(reports)))) @ tally.counts


def _cells(counts: sparse.csr_array) -> tuple[sparse.csr_array, NDArray[np.int64]]:
    """The distinct rows, and how many units have each: for one task, the confusion cells."""
    fingerprints = draw_bits(np.zeros(1, np.uint64), np.arange(counts.shape[1]))
    _, first, sizes = np.unique(
        counts.astype(np.uint64) @ fingerprints, return_index=True, return_counts=True
    )
    return counts[first], sizes


def _drawer(sizes: NDArray[np.int64]) -> Callable[[np.random.Generator], NDArray[np.int64]]:
    """How often a resample draws each cell: a multinomial, in two steps that are quicker than one.

    The large cells and the pool of all others come first. The pool's draws are then dealt to units.
    """
    total, large = int(sizes.sum()), sizes >= _LARGE_CELL
    large &= sizes[large].sum() >= _WORTH_A_STEP
    pool = np.repeat(np.flatnonzero(~large), sizes[~large])
    places, shares = np.flatnonzero(large), np.append(len(pool), sizes[large]) / total

    def draw(random: np.random.Generator) -> NDArray[np.int64]:
        first = random.multinomial(total, shares) if len(places) else np.array([total])
        counts = np.bincount(
            pool.take(random.integers(len(pool), size=first[0])), minlength=len(sizes)
        )
        counts[places] = first[1:]
        return counts

    return draw


@dataclass(frozen=True)
class Bootstrap:
    world: Group
    resamples: int
    seed: int

    def alone(self, tally: Tally, units: NDArray[np.int64], scope: str) -> Scores:
        """[resamples, scores]. Units with the same counts are drawn as one multinomial cell."""
        cells, sizes = _cells(_by_unit(tally, units))
        return self._resample([tally], [cells], sizes, scope)[0]

    def paired(
        self, tallies: Sequence[Tally], units: NDArray[np.int64], scope: str
    ) -> list[Scores]:
        """Each tally's [resamples, scores], all from the same draws of units."""
        counts = [_by_unit(tally, units) for tally in tallies]
        return self._resample(tallies, counts, np.ones(counts[0].shape[0], np.int64), scope)

    def _resample(
        self,
        tallies: Sequence[Tally],
        cells: Sequence[sparse.csr_array],
        sizes: NDArray[np.int64],
        scope: str,
    ) -> list[Scores]:
        draw = _drawer(sizes)
        own = range(self.resamples)[self.world.share(self.resamples)]
        blocks = [[np.empty((0, len(tally.names)))] for tally in tallies]
        for start in range(0, len(own), _BLOCK):
            block = own[start : start + _BLOCK]
            draws = [draw(generator(self.seed, "bootstrap", scope, each)) for each in block]
            weights = np.array(draws).T.astype(float, order="C")
            for tally, counts, scored in zip(tallies, cells, blocks, strict=True):
                scored.append(tally.scores((counts.T @ weights).T))
        return [self.world.concatenate(np.concatenate(scored)) for scored in blocks]


def interval(resampled: Scores) -> Scores:
    """[2, scores]: the 95% interval, over the resamples in which a score exists."""
    if not np.isnan(resampled).any():
        return np.percentile(resampled, [2.5, 97.5], axis=0)  # the same, and far quicker
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a score that exists in none is NaN
        return np.nanpercentile(resampled, [2.5, 97.5], axis=0)
