"""The percentile bootstrap, on counts, with the resamples split across ranks."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hpctl.evaluation.tally import Scores, Tally
from hpctl.parallel.group import Group
from hpctl.streams import draw_bits, generator

_BLOCK = 32  # resamples scored at once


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
        total = int(sizes.sum())
        cell_of_unit, shares = np.repeat(np.arange(len(sizes)), sizes), sizes / total

        def draw(resample: int) -> NDArray[np.int64]:
            random = generator(self.seed, "bootstrap", scope, resample)
            # Both are the same multinomial. A cell costs about ten times as much to draw as a unit.
            if 10 * len(sizes) < total:
                return random.multinomial(total, shares)
            return np.bincount(
                cell_of_unit[random.integers(total, size=total)], minlength=len(sizes)
            )

        own = range(self.resamples)[self.world.share(self.resamples)]
        blocks = [[np.empty((0, len(tally.names)))] for tally in tallies]
        for start in range(0, len(own), _BLOCK):
            weights = np.stack([draw(each) for each in own[start : start + _BLOCK]], 1, dtype=float)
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
