"""Trying a plain module on made-up reports, so that a mistake shows before any work."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from hpctl.data.shards.batch import Batch, offsets_of
from hpctl.data.text.vocabulary import Vocabulary
from hpctl.errors import UserError
from hpctl.models.base import Terms, state_of
from hpctl.models.plain.model import PlainClassifier, PlainSettings, explained

_WORDS = 50
_LENGTHS = [40, 25, 60]


def _made_up(settings: PlainSettings, tasks: int) -> tuple[PlainClassifier, Batch]:
    """A model and a batch. Every task's number of classes differs, also from that of reports."""
    labels = {f"task {task}": list(map(str, range(4 + task))) for task in range(tasks)}
    terms = Terms(Vocabulary(map(str, range(_WORDS - 1))), labels)
    lengths = [min(length, settings.max_tokens) for length in _LENGTHS]
    batch = Batch(tokens=1 + np.arange(sum(lengths)) % (_WORDS - 1), offsets=offsets_of(lengths))
    return PlainClassifier(settings, terms, seed=0), batch


def _fault_of_weights(network: nn.Module) -> str | None:
    for name, value in network.state_dict(keep_vars=True).items():
        if not isinstance(value, Tensor) or nn.parameter.is_lazy(value):
            return (
                f"has '{name}' in its state dict, which is no tensor of a known size. Give it one"
            )
        if value.requires_grad and (value.dtype != torch.float32 or not value.is_contiguous()):
            return f"trains '{name}', which is not a contiguous float32 tensor. Make it one"
        if value.is_sparse:
            return f"has '{name}', which is sparse. Make it dense, or give it persistent=False"
        if any(size > 1 and not value.stride(axis) for axis, size in enumerate(value.shape)):
            return f"has '{name}', which is expanded and so cannot be loaded. Give it .clone()"
    names: dict[int, str] = {}
    for name, value in state_of(network).items():
        if value.numel() and (first := names.setdefault(value.data_ptr(), name)) != name:
            return (
                f"has '{first}' and '{name}' as two tensors in the same memory. To tie them, "
                "assign the one itself to the other, and otherwise give it .clone()"
            )
    return None


def _fault_in_use(model: PlainClassifier, batch: Batch, private: bool) -> str | None:
    ((tokens, lengths),) = model.inputs(batch).parts
    before = model.weights()
    model.outputs(tokens, lengths, key=None)
    model.outputs(tokens[-1:], lengths[-1:], key=None)  # a bare squeeze() shows only here
    total = torch.stack([each.sum() for each in model.outputs(tokens, lengths, key=1)]).sum()
    if not total.requires_grad:
        return "has no trainable weight that reaches its output"
    trained = [each for each in model.parameters() if each.requires_grad]
    try:
        torch.autograd.grad(total, trained, allow_unused=True)
    except Exception as error:
        return f"fails in its gradient: {explained(error)}"
    changed = [name for name, each in model.state().items() if not each.equal(before[name])]
    if private and changed:
        return (
            f"changes '{changed[0]}' as it reads reports, which train.privacy cannot hide. Use "
            "no such state; in place of batch norm, try layer norm"
        )
    return None


@torch.enable_grad()
def check_network(settings: PlainSettings, tasks: int, private: bool) -> None:
    """Refuse a module that could not be trained or stored."""
    model, batch = _made_up(settings, tasks)
    if fault := _fault_of_weights(model.network) or _fault_in_use(model, batch, private):
        raise UserError(f"model: {settings.title} {fault}.")
