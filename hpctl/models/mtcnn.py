"""The multitask CNN of Alawad et al., which gives a report one code a task."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from hpctl.config.schema import MTCNNSettings
from hpctl.kernels.conv_pool import conv_pool
from hpctl.kernels.jit import set_kernel_threads
from hpctl.models.base import Model, Terms
from hpctl.shards.batch import NO_LABEL, Batch
from hpctl.streams import dropout_scales, generator


class MTCNN(Model):
    GROUPS = ("embedding", "convolution", "heads")

    def __init__(self, settings: MTCNNSettings, terms: Terms, seed: int) -> None:
        super().__init__(terms)
        self.settings = settings
        self.class_counts = [len(labels) for labels in terms.labels.values()]
        dim, filters, widths = settings.embedding_dim, settings.filters, settings.widths
        features, classes = len(widths) * filters, sum(self.class_counts)

        def uniform(name: str, bound: float | NDArray[np.float64], *shape: int) -> Tensor:
            values = generator(seed, "weights", name).uniform(-bound, bound, shape)
            return torch.from_numpy(values).float()

        shape = (len(terms.vocabulary), dim)
        rows = 0.05 * generator(seed, "weights", "embedding").standard_normal(shape, np.float32)
        # The bounds are torch's defaults for Conv1d and Linear.
        tap_bounds = (np.repeat(widths, widths)[:, None] * dim) ** -0.5
        self.embedding = nn.ParameterDict({"weight": torch.from_numpy(rows)})
        self.convolution = nn.ParameterDict(
            {
                "weight": uniform("convolution", tap_bounds, filters, sum(widths), dim),
                "bias": torch.zeros(features),
            }
        )
        # The tasks' softmax layers are stacked into one matrix.
        self.heads = nn.ParameterDict(
            {
                "weight": uniform("heads", features**-0.5, classes, features),
                "bias": torch.zeros(classes),
            }
        )

    @property
    def _fast(self) -> bool:
        return self.settings.kernel == "auto" and self.device.type == "cpu"

    def use_threads(self, threads: int) -> None:
        # Beside the fast kernel torch has little to do, and its idle threads would spin.
        super().use_threads(1 if self._fast else threads)
        set_kernel_threads(threads)

    def forward(self, batch: Batch) -> tuple[Tensor, ...]:
        """Each task's logits, [reports, classes]. A batch with random keys gets dropout."""
        best = conv_pool(
            self.embedding["weight"],
            self.convolution["weight"],
            self.settings.widths,
            self.tensor(batch.tokens),
            self.tensor(batch.offsets),
            fast=self._fast,
        )
        # The bias and the ReLU keep the order of windows, so they can follow the maximum.
        features = functional.relu(best + self.convolution["bias"])
        if batch.keys is not None:
            scales = dropout_scales(batch.keys, features.shape[1], self.settings.dropout)
            features = features * self.tensor(scales)
        logits = functional.linear(features, self.heads["weight"], self.heads["bias"])
        return tuple(logits.split(self.class_counts, dim=1))

    def losses(self, batch: Batch) -> Tensor:
        labels = self.tensor(batch.labels).unbind(dim=1)
        return torch.stack(
            [
                functional.cross_entropy(logits, known, ignore_index=NO_LABEL, reduction="sum")
                for logits, known in zip(self(batch), labels, strict=True)
            ]
        )

    @torch.no_grad()
    def predict(self, batch: Batch) -> dict[str, list[tuple[str, float]]]:
        """By task, each report's likeliest label and its probability."""
        answers = {}
        for (task, labels), logits in zip(self.terms.labels.items(), self(batch), strict=True):
            if labels:
                confidences, numbers = logits.softmax(dim=1).max(dim=1)
                names = [labels[number] for number in numbers.tolist()]
                answers[task] = list(zip(names, confidences.tolist(), strict=True))
            else:  # a registry that trained alone, and has no labels for this task
                answers[task] = [("", 0.0)] * len(logits)
        return answers
