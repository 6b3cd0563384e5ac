"""A report as the weighted sum of its distinct words' vectors, wherever they stand."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from hpctl.kernels.packing import Packed
from hpctl.streams import draw_bits

# Chosen on TCGA's validation split.
_LENGTH, _WORD_DROPOUT = 6, 0.3


def word_weights(packed: Packed, keys: NDArray[np.uint64] | None) -> NDArray[np.float32]:
    """[reports, distinct words]: log(1 + count), at one length. The unknown token has none.

    With random keys, some of each report's words are dropped.
    """
    words, reports = packed.host_words, len(packed.offsets) - 1
    report = np.repeat(np.arange(reports), np.diff(packed.offsets))
    cells = report * len(words) + np.searchsorted(words, packed.tokens)
    counts = np.bincount(cells[packed.tokens != 0], minlength=reports * len(words))
    weights = torch.from_numpy(counts.reshape(reports, len(words))).float().log1p()
    bags = _LENGTH * functional.normalize(weights, dim=1).numpy()
    if keys is not None:
        report, place = bags.nonzero()
        draws = draw_bits(~keys[report], words[place]) / 2.0**64
        bags[report, place] *= (draws >= _WORD_DROPOUT) / (1 - _WORD_DROPOUT)
    return bags  # type: ignore[no-any-return]
