"""``elu(linear(...))`` on the kernels' threads, in blocks that no thread count changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hpctl.kernels.jit import share_out

_ROWS, _OUTPUTS = 384, 304


def _by_blocks(work: Callable[[slice], object], count: int, size: int) -> None:
    inferring = torch.is_inference_mode_enabled()

    def block(start: int) -> None:
        torch.get_num_threads()  # or a new thread's BLAS would take every core
        with torch.inference_mode(inferring), torch.no_grad():
            work(slice(start, start + size))

    share_out(block, range(0, count, size))


class AffineElu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        out = inputs.new_empty(len(inputs), len(weight))

        def fill(rows: slice) -> None:
            functional.elu_(torch.addmm(bias, inputs[rows], weight.T, out=out[rows]))

        _by_blocks(fill, len(inputs), _ROWS)
        ctx.save_for_backward(inputs, weight, out)
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        inputs, weight, out = ctx.saved_tensors
        inner, of_inputs, of_weight = map(torch.empty_like, (out, inputs, weight))

        def by_rows(rows: slice) -> None:
            torch.ops.aten.elu_backward(
                gradients[0][rows], 1, 1, 1, True, out[rows], grad_input=inner[rows]
            )
            torch.mm(inner[rows], weight, out=of_inputs[rows])

        _by_blocks(by_rows, len(inputs), _ROWS)
        _by_blocks(
            lambda some: torch.mm(inner.T[some], inputs, out=of_weight[some]), len(weight), _OUTPUTS
        )
        return of_inputs, of_weight, inner.sum(dim=0)
