"""A report as the weighted sum of its distinct words' vectors, wherever they stand."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from hpctl.kernels.packing import Packed


def word_weights(packed: Packed) -> NDArray[np.float32]:
    """[reports, distinct words]: log(1 + count), at length 1. The unknown token has none."""
    words, reports = packed.host_words, len(packed.offsets) - 1
    report = np.repeat(np.arange(reports), np.diff(packed.offsets))
    cells = report * len(words) + np.searchsorted(words, packed.tokens)
    counts = np.bincount(cells[packed.tokens != 0], minlength=reports * len(words))
    weights = torch.from_numpy(counts.reshape(reports, len(words))).float().log1p()
    return functional.normalize(weights, dim=1).numpy()


class SumOfRows(torch.autograd.Function):
    """``weights @ table[words]``, with a sparse gradient that is marked as coalesced."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, words: Tensor, weights: Tensor) -> Tensor:
        ctx.state = table.shape, words, weights
        return weights @ table.index_select(0, words)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        shape, words, weights = ctx.state
        rows = weights.T @ gradients[0]
        sparse = torch.sparse_coo_tensor(
            words[None], rows, shape, is_coalesced=True, check_invariants=False
        )
        return sparse, None, None
