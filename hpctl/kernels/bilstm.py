"""A bidirectional LSTM over packed sentences: one function, and the reference that defines it."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hpctl.kernels.float32 import in_float32
from hpctl.kernels.jit import share_out
from hpctl.kernels.recurrence import run_backward, run_forward


def bilstm(
    inputs: Tensor,  # [tokens, dim]
    input_weights: Tensor,  # [2, 4 * hidden, dim]: each direction's gates, in torch's order
    hidden_weights: Tensor,  # [2, 4 * hidden, hidden]
    biases: Tensor,  # [2, 4 * hidden]
    offsets: Tensor,  # [sentences + 1]; no sentence is empty
    *,
    fast: bool,
) -> Tensor:
    """[tokens, 2 * hidden]. The fast form runs on the CPU, in float32."""
    backend = _FastBiLSTM.apply if fast and len(inputs) else reference_bilstm
    return backend(inputs, input_weights, hidden_weights, biases, offsets)


def reference_bilstm(
    inputs: Tensor, input_weights: Tensor, hidden_weights: Tensor, biases: Tensor, offsets: Tensor
) -> Tensor:
    hidden, lengths = hidden_weights.shape[2], offsets.diff().tolist()
    if not lengths:  # a rank's part of a small batch, which must still give every gradient
        nothing = inputs.sum() + 0 * (input_weights.sum() + hidden_weights.sum() + biases.sum())
        return nothing.expand(0, 2 * hidden)
    return in_float32(
        partial(_torch_bilstm, lengths), inputs, input_weights, hidden_weights, biases
    )


def _torch_bilstm(
    lengths: list[int],
    inputs: Tensor,
    input_weights: Tensor,
    hidden_weights: Tensor,
    biases: Tensor,
) -> Tensor:
    parts = {
        "weight_ih": input_weights,
        "weight_hh": hidden_weights,
        "bias_ih": biases,
        "bias_hh": 0 * biases,
    }
    weights = {
        f"{name}_l0{end}": both[k]
        for name, both in parts.items()
        for k, end in enumerate(["", "_reverse"])
    }
    layer = nn.LSTM(inputs.shape[1], hidden_weights.shape[2], bidirectional=True, device="meta")
    packed = nn.utils.rnn.pack_sequence(list(inputs.split(lengths)), enforce_sorted=False)
    return torch.cat(
        nn.utils.rnn.unpack_sequence(torch.func.functional_call(layer, weights, (packed,))[0])
    )


class _FastBiLSTM(torch.autograd.Function):
    """Only the recurrence goes step by step, in compiled code. Each direction takes a thread."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        input_weights: Tensor,
        hidden_weights: Tensor,
        biases: Tensor,
        offsets: Tensor,
    ) -> Tensor:
        inputs, input_weights, hidden_weights, biases = (
            tensor.detach() for tensor in (inputs, input_weights, hidden_weights, biases)
        )
        # Tokens are put in order of time step, with the longest sentences first in each.
        bounds = offsets.numpy()
        lengths = np.diff(bounds)
        longest_first = np.argsort(-lengths, kind="stable")
        steps, places = np.nonzero(np.arange(lengths.max())[:, None] < lengths[longest_first])
        sentences, step_starts = (
            longest_first[places],
            np.concatenate([[0], np.bincount(steps).cumsum()]),
        )
        orders = [
            torch.from_numpy(order)
            for order in (bounds[sentences] + steps, bounds[sentences + 1] - 1 - steps)
        ]
        outputs = inputs.new_empty(len(inputs), 2, hidden_weights.shape[2])
        states: list[Any] = [None, None]

        def run(direction: int) -> None:
            ordered = inputs[orders[direction]]
            gates = torch.addmm(biases[direction], ordered, input_weights[direction].T).numpy()
            cells, hidden = run_forward(gates, hidden_weights[direction].numpy(), step_starts)
            outputs[orders[direction], direction] = torch.from_numpy(hidden)
            states[direction] = ordered, gates, cells, torch.from_numpy(hidden)

        share_out(run, range(2))
        ctx.state = (
            input_weights,
            hidden_weights,
            orders,
            step_starts,
            step_starts[steps - 1] + places,
            states,
        )
        return outputs.flatten(1)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, None]:
        input_weights, hidden_weights, orders, step_starts, previous, states = ctx.state
        by_direction, later = upstream[0].unflatten(1, (2, -1)), slice(step_starts[1], None)
        to_inputs = input_weights.new_empty(2, len(by_direction), input_weights.shape[2])
        to_input_weights, to_hidden_weights = map(torch.empty_like, (input_weights, hidden_weights))
        to_biases = input_weights.new_empty(input_weights.shape[:2])

        def run(direction: int) -> None:
            ordered, gates, cells, hidden = states[direction]
            to_hidden = by_direction[orders[direction], direction].numpy()
            weights = hidden_weights[direction].numpy()
            to_gates = torch.from_numpy(run_backward(to_hidden, gates, cells, weights, step_starts))
            to_inputs[direction, orders[direction]] = to_gates @ input_weights[direction]
            torch.mm(to_gates.T, ordered, out=to_input_weights[direction])
            torch.mm(to_gates[later].T, hidden[previous[later]], out=to_hidden_weights[direction])
            to_biases[direction] = to_gates.sum(dim=0)

        share_out(run, range(2))
        return to_inputs.sum(dim=0), to_input_weights, to_hidden_weights, to_biases, None
