"""Summing a model's gradients over a group, in one buffer that holds only the touched rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from hpctl.parallel.allreduce import Allreduce, open_allreduce
from hpctl.parallel.group import Group


class GradientSum:
    """Every rank must hold a gradient for every parameter, and agree on which are sparse."""

    def __init__(self, group: Group, allreduce: Allreduce | None) -> None:
        self.group = group
        self.bytes_summed = 0
        self._allreduce = allreduce

    def __call__(self, parameters: Sequence[Tensor]) -> None:
        if self._allreduce is None:
            return
        pieces = [self._piece(parameter.grad) for parameter in parameters]
        buffer = torch.cat([values.reshape(-1) for _, values in pieces])
        self._allreduce(buffer)
        self.bytes_summed += buffer.nbytes
        sums = buffer.split([values.numel() for _, values in pieces])
        for parameter, (rows, values), total in zip(parameters, pieces, sums, strict=True):
            total = total.view(values.shape)
            if rows is not None:
                total = torch.sparse_coo_tensor(
                    rows[None], total, parameter.shape, is_coalesced=True, check_invariants=False
                )
            parameter.grad = total

    def _piece(self, gradient: Tensor | None) -> tuple[Tensor | None, Tensor]:
        """For a sparse gradient, the rows that any rank touched, and this rank's part of them."""
        assert gradient is not None
        if not gradient.is_sparse:
            return None, gradient
        own = gradient._indices()[0]
        rows = torch.from_numpy(np.unique(self.group.concatenate(own.cpu().numpy()))).to(own.device)
        values = gradient._values().new_zeros(len(rows), gradient.shape[1])
        return rows, values.index_add_(0, torch.searchsorted(rows, own), gradient._values())


@contextmanager
def open_gradient_sum(group: Group, backend: str, device: torch.device) -> Iterator[GradientSum]:
    if group.size == 1:
        yield GradientSum(group, None)
    else:
        with open_allreduce(group, backend, device) as allreduce:
            yield GradientSum(group, allreduce)
