"""The last layer of a classifier: one affine map for each task."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpctl.models.base import AxisNames, Shapes, Terms, glorot


class Heads(nn.Module):
    """The tasks' maps are stacked into one matrix. A model keeps this under the name `heads`."""

    def __init__(self, terms: Terms, inputs: int, seed: int) -> None:
        super().__init__()
        self.counts = [len(labels) for labels in terms.labels.values()]
        tasks = zip(terms.labels, self.counts, strict=True)
        maps = [glorot(seed, f"head {task}", count, inputs) for task, count in tasks]
        # The bias comes first, since checkpoints number an optimizer's state by this order.
        self.bias = nn.Parameter(torch.zeros(sum(self.counts)))
        self.weight = nn.Parameter(torch.cat(maps))

    @staticmethod
    def shapes(terms: Terms, inputs: int) -> Shapes:
        classes = sum(map(len, terms.labels.values()))
        return {"heads.weight": (classes, inputs), "heads.bias": (classes,)}

    @staticmethod
    def axis_names(terms: Terms) -> AxisNames:
        classes = [(task, label) for task, labels in terms.labels.items() for label in labels]
        return {"heads.weight": [classes], "heads.bias": [classes]}

    def forward(self, vectors: Tensor, added: Tensor | None = None) -> list[Tensor]:
        """Each task's logits. ``added`` is [reports, the classes of all tasks]."""
        logits = functional.linear(vectors, self.weight, self.bias)
        if added is not None:
            logits = logits + added
        return list(logits.split(self.counts, dim=1))

    def contrasts(self) -> Tensor:
        """What sets each label apart from its task's others, since a softmax ignores the rest."""
        tasks = self.weight.detach().split(self.counts)
        return torch.cat([each - each.sum(dim=0) / max(1, len(each)) for each in tasks])
