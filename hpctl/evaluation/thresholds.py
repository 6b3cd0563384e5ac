"""Choosing the confidence above which answers reach a target accuracy, with a guarantee.

Thresholds are tried from the strictest down. Each is an exact binomial test that the answers above
it are less accurate than the target, and the last one rejected is taken. Tests in a fixed order
need no correction for their number, but one early error would end them. So the risk is split over a
few starting points, and a run of rejections carries its share into the next (the fallback procedure
for fixed-sequence tests). All of this needs only counts.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

# From the strictest to zero, closer together near one, where the answers are.
THRESHOLDS = 1 - 10 ** (np.arange(-600, 1) / 100)
# The starting points, in twentieths of the answers. Each has risk in proportion to what it offers.
_STARTS = np.array([1, 2, 4, 8])


class Choice(NamedTuple):
    threshold: float | None  # None: autocode nothing
    cases: int  # validation cases at or above it; with no threshold, all that could be used
    right: int
    why_not: str = ""


def count_outcomes(
    confidences: NDArray[np.floating], right: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """[thresholds, 2]: the answers, and the right ones, that each is the first to admit."""
    places = np.searchsorted(-THRESHOLDS, -confidences)
    return np.stack(
        [np.bincount(each, minlength=len(THRESHOLDS)) for each in (places, places[right])], 1
    )


def choose_threshold(counts: NDArray[np.int64], target: float, assurance: float) -> Choice:
    """With probability ``assurance`` over validation sets, what it admits reaches ``target``."""
    answers, right = counts.cumsum(axis=0).T
    risk = 1 - assurance
    fewest = math.ceil(math.log(risk) / math.log(target))  # to pass with no error at all
    sizes = np.minimum(max(answers[-1] / 20, fewest / 2) * _STARTS, answers[-1])
    starts, shares = np.searchsorted(answers, sizes), risk * _STARTS / _STARTS.sum()
    chances = bdtr(answers - right, answers, 1 - target)
    chosen, carried = None, 0.0
    for place in range(len(THRESHOLDS)):
        carried += shares[starts == place].sum()
        if carried and chances[place] <= carried:
            chosen = place
        else:
            carried = 0
    if chosen is not None:
        return Choice(float(THRESHOLDS[chosen]), int(answers[chosen]), int(right[chosen]))
    why = (
        f"a guarantee needs at least {fewest:,} labelled validation cases"
        if answers[-1] < fewest
        else "too many errors, even in the surest validation answers"
    )
    return Choice(None, int(answers[-1]), int(right[-1]), why)
