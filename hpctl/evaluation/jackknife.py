"""The interval of a macro F1, by the jackknife.

A macro F1 depends on which rare classes a sample happens to hold. A bootstrap resample only ever
loses classes, so its percentiles are too close together, and may all lie beside the score.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from hpctl.evaluation.tally import Scores, Tally
from hpctl.streams import generator

_MOST_GROUPS = 200


def leave_out(tally: Tally, units: NDArray[np.int64], seed: int, scope: str) -> Scores:
    """[groups, scores]: the scores without each unit, or each random group of many units."""
    groups = generator(seed, "jackknife", scope).permutation(units.max() + 1) % _MOST_GROUPS
    counts = tally.by_unit(groups[units]).toarray()
    return tally.scores(counts.sum(axis=0) - counts)


def jackknife_interval(value: float, left_out: Scores, least: float = 0.0) -> tuple[float, float]:
    """The 95% interval that spans two: around the score, and around the score less its bias.

    The first is for test sets of this size, and the second for a far larger one. A score that
    rests on one unit gets its whole range, from ``least`` to 1.
    """
    if np.isnan(left_out).any():
        return least, 1.0
    freedom, changes = len(left_out) - 1, left_out - value
    bias = freedom * float(changes.mean())
    margin = float(stdtrit(freedom, 0.975) * np.sqrt(freedom * changes.var()))
    return max(value - margin - max(bias, 0), least), min(value + margin - min(bias, 0), 1.0)
