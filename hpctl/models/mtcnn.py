"""The multitask CNN of Alawad et al., which gives a report one code a task."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from hpctl.config.models import MTCNNSettings
from hpctl.kernels.conv_pool import conv_pool
from hpctl.kernels.conv_pool_cpu import best_windows
from hpctl.models.base import AxisNames, Model, Scores, Terms, f1_scores, glorot, uniform
from hpctl.shards.batch import NO_LABEL, Batch
from hpctl.streams import dropout_scales, generator
from hpctl.text.tokens import TOKENISER


class MTCNN(Model):
    TOKENISER = TOKENISER
    settings: MTCNNSettings

    def __init__(self, settings: MTCNNSettings, terms: Terms, seed: int) -> None:
        super().__init__(terms)
        self.settings = settings
        self.class_counts = [len(labels) for labels in terms.labels.values()]
        dim, filters, widths = settings.embedding_dim, settings.filters, settings.widths
        features, classes = len(widths) * filters, sum(self.class_counts)

        shape = (len(terms.vocabulary), dim)
        rows = 0.05 * generator(seed, "weights", "embedding").standard_normal(shape, np.float32)
        # Glorot's bounds, for each convolution and each head as a layer of its own.
        tap_bounds = (6 / (np.repeat(widths, widths)[:, None] * (dim + filters))) ** 0.5
        heads = [
            glorot(seed, f"head {task}", len(labels), features)
            for task, labels in terms.labels.items()
        ]
        self.embedding = nn.ParameterDict({"weight": torch.from_numpy(rows)})
        self.convolution = nn.ParameterDict(
            {
                "weight": uniform(seed, "convolution", tap_bounds, filters, sum(widths), dim),
                "bias": torch.zeros(features),
            }
        )
        # The tasks' softmax layers are stacked into one matrix.
        self.heads = nn.ParameterDict(
            {
                "weight": torch.cat(heads),
                "bias": torch.zeros(classes),
            }
        )

    def axis_names(self) -> AxisNames:
        classes = [(task, label) for task, labels in self.terms.labels.items() for label in labels]
        return {
            "embedding.weight": [self.terms.vocabulary.words],
            "heads.weight": [classes],
            "heads.bias": [classes],
        }

    def forward(self, batch: Batch) -> tuple[Tensor, ...]:
        """Each task's logits, [reports, classes]. A batch with random keys gets dropout."""
        best = conv_pool(
            self.embedding["weight"],
            self.convolution["weight"],
            self.settings.widths,
            self.tensor(batch.tokens),
            self.tensor(batch.offsets),
            fast=self.fast,
        )
        # The bias and the ReLU keep the order of windows, so they can follow the maximum.
        features = functional.relu(best + self.convolution["bias"])
        if batch.keys is not None:
            scales = dropout_scales(batch.keys, features.shape[1], self.settings.dropout)
            features = features * self.tensor(scales)
        logits = functional.linear(features, self.heads["weight"], self.heads["bias"])
        return tuple(logits.split(self.class_counts, dim=1))

    def _loss(self, logits: Sequence[Tensor], batch: Batch) -> Tensor:
        """Every known label has the same weight, whatever its task."""
        tasks = zip(logits, self.tensor(batch.labels).unbind(dim=1), strict=True)
        losses = [
            functional.cross_entropy(*task, ignore_index=NO_LABEL, reduction="sum")
            for task in tasks
        ]
        return torch.stack(losses).sum()

    def loss(self, batch: Batch) -> Tensor:
        return self._loss(self(batch), batch)

    def validation_sums(self, batch: Batch) -> list[float]:
        """The loss; then by task, each class's hits, and its count as a label or an answer."""
        assert batch.labels is not None
        logits = self(batch)
        sums = [self._loss(logits, batch).item()]
        for each, labels in zip(logits, batch.labels.T, strict=True):
            if classes := each.shape[1]:
                known = labels != NO_LABEL
                true, found = labels[known], each.argmax(dim=1).cpu().numpy()[known]
                sums += np.bincount(true[true == found], minlength=classes).tolist()
                sums += np.bincount(np.concatenate([true, found]), minlength=classes).tolist()
        return sums

    def validation_scores(self, sums: Sequence[float], examples: int) -> Scores:
        """F1 is the mean over tasks, among the labels that the model can give."""
        tasks = np.split(np.array(sums[1:]), 2 * np.cumsum(self.class_counts)[:-1])
        scores = [f1_scores(*counts.reshape(2, -1)) for counts in tasks if counts.any()]
        micro, macro = np.mean(scores or [(0, 0)], axis=0).tolist()
        return Scores(loss=sums[0] / examples, micro_f1=micro, macro_f1=macro)

    @torch.no_grad()
    def predict(self, batch: Batch) -> list[NDArray[np.float32]]:
        """Each task's logits."""
        return [logits.cpu().numpy() for logits in self(batch)]

    def winning_windows(
        self, batch: Batch
    ) -> tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.int64]]:
        """Each feature's value and its window's first token, [reports, features], and its width."""
        embedding, weights, bias = (
            each.detach().cpu().numpy()
            for each in (
                self.embedding["weight"],
                self.convolution["weight"],
                self.convolution["bias"],
            )
        )
        found = best_windows(
            embedding, weights, tuple(self.settings.widths), batch.tokens, batch.offsets
        )
        widths = np.repeat(self.settings.widths, self.settings.filters)
        return np.maximum(found.best + bias, 0), found.winners - found.bounds[:, :1], widths
