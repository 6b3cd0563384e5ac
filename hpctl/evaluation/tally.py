"""Predictions as counts, and scores from counts.

Every score is a function of each class's true positives, false positives and false negatives. Those
are sums over reports, so scoring a resample is one sparse product.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hpctl.config.schema import MEAN

Scores = NDArray[np.float64]
METRICS = ("micro_f1", "macro_f1")
_HIT, _FALSE_ALARM, _MISS = range(3)


@dataclass(frozen=True)
class Tally:
    counts: sparse.csr_array  # [reports, 3 * classes]
    tasks: Mapping[str, slice]  # each task's classes

    def of(self, reports: NDArray[np.int64]) -> Tally:
        return replace(self, counts=self.counts[reports])

    @property
    def names(self) -> list[tuple[str, str]]:
        """The task and metric of each score."""
        return [(task, metric) for task in (*self.tasks, MEAN) for metric in METRICS]

    def scores(self, totals: NDArray[np.float64]) -> Scores:
        """[samples, scores] from [samples, 3 * classes]. NaN where a task has no known label."""
        by_class = totals.reshape(len(totals), -1, 3)
        right = np.ascontiguousarray(2 * by_class[..., _HIT])
        involved = np.ascontiguousarray(right + by_class[..., _FALSE_ALARM] + by_class[..., _MISS])
        scores = np.empty((len(totals), len(self.tasks) + 1, len(METRICS)))
        with np.errstate(invalid="ignore"):
            for k, classes in enumerate(self.tasks.values()):
                top, bottom = right[:, classes], involved[:, classes]
                scores[:, k, 0] = top.sum(axis=1) / bottom.sum(axis=1)
                # As in scikit-learn, over the classes that are true or predicted in the sample.
                scores[:, k, 1] = (top / np.maximum(bottom, 1)).sum(axis=1) / (bottom > 0).sum(
                    axis=1
                )
            per_task = scores[:, :-1]
            scores[:, -1] = np.nansum(per_task, axis=1) / (~np.isnan(per_task)).sum(axis=1)
        return scores.reshape(len(totals), -1)


def tally_labels(labels: Mapping[str, tuple[Sequence[str], Sequence[str]]]) -> Tally:
    """From each task's true and predicted labels. An empty true label is not scored."""
    rows, columns, tasks, first, reports = [], [], {}, 0, 0
    for task, (true, predicted) in labels.items():
        numbers = {name: first + k for k, name in enumerate(sorted({"", *true, *predicted}))}
        truth, answer = (
            np.array([numbers[name] for name in names], np.int64) for names in (true, predicted)
        )
        known = truth != numbers[""]
        right, wrong = (
            np.flatnonzero(known & (truth == answer)),
            np.flatnonzero(known & (truth != answer)),
        )
        rows += [right, wrong, wrong]
        columns += [
            3 * truth[right] + _HIT,
            3 * answer[wrong] + _FALSE_ALARM,
            3 * truth[wrong] + _MISS,
        ]
        tasks[task] = slice(first, first + len(numbers))
        first, reports = first + len(numbers), len(truth)
    places = (np.concatenate(rows), np.concatenate(columns))
    return Tally(sparse.csr_array((np.ones(len(places[0])), places), (reports, 3 * first)), tasks)
