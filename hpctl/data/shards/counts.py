"""How common each word of a shard is."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def count_words(
    tokens: NDArray[np.int32],
    offsets: NDArray[np.int64],
    cases: NDArray[Any],
    reports: NDArray[np.int64],
    words: int,
) -> NDArray[np.int64]:
    """[3, words]: among these reports, each word's tokens, reports and cases."""
    chosen = np.zeros(len(cases), bool)
    chosen[reports] = True
    lengths = np.diff(offsets)
    tokens = tokens[np.repeat(chosen, lengths)]
    report = np.repeat(np.flatnonzero(chosen), lengths[chosen])

    def holders(holder: NDArray[np.int64]) -> NDArray[np.int64]:
        pairs = np.sort(holder * words + tokens)
        return np.bincount(pairs[np.diff(pairs, prepend=-1) != 0] % max(words, 1), minlength=words)

    case = np.unique(cases, return_inverse=True)[1][report]
    return np.stack([np.bincount(tokens, minlength=words), holders(report), holders(case)])
