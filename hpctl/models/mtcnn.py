"""The multitask CNN of Alawad et al., which gives a report one code a task."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from hpctl.config.models import MTCNNSettings
from hpctl.kernels.conv_pool import conv_pool
from hpctl.kernels.conv_pool_cpu import best_windows
from hpctl.kernels.packing import Packed, pack
from hpctl.models.base import AxisNames, Model, Scores, Terms, f1_scores, glorot, uniform
from hpctl.shards.batch import NO_LABEL, Batch
from hpctl.streams import dropout_scales, generator
from hpctl.text.tokens import TOKENISER


class Staged(NamedTuple):
    """A batch on the model's device."""

    text: Packed
    labels: Tensor | None
    dropout: Tensor | None  # [reports, features]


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

    def _pack(self, batch: Batch, device: torch.device) -> Packed:
        words, gap = len(self.terms.vocabulary), max(self.settings.widths)
        return pack(batch.tokens, batch.offsets, words, gap, device)

    def stage(self, batch: Batch) -> Staged:
        """A batch with random keys gets dropout."""
        labels, dropout = None if batch.labels is None else self.tensor(batch.labels), None
        if batch.keys is not None:
            features = len(self.convolution["bias"])
            dropout = self.tensor(dropout_scales(batch.keys, features, self.settings.dropout))
        return Staged(self._pack(batch, self.device), labels, dropout)

    def _logits(self, staged: Staged) -> tuple[Tensor, ...]:
        """Nothing here or in the loss may wait for the device, as ``item`` or a mask's rows do."""
        best = conv_pool(
            self.embedding["weight"],
            self.convolution["weight"],
            self.settings.widths,
            staged.text,
            self.kernel,
            self.settings.precision,
        )
        # The bias and the ReLU keep the order of windows, so they can follow the maximum.
        features = functional.relu(best + self.convolution["bias"])
        if staged.dropout is not None:
            features = features * staged.dropout
        logits = functional.linear(features, self.heads["weight"], self.heads["bias"])
        return tuple(logits.split(self.class_counts, dim=1))

    def forward(self, batch: Batch) -> tuple[Tensor, ...]:
        """Each task's logits, [reports, classes]."""
        return self._logits(self.stage(batch))

    def _loss(self, logits: Sequence[Tensor], staged: Staged) -> Tensor:
        """Every known label has the same weight, whatever its task."""
        assert staged.labels is not None
        losses = [
            functional.cross_entropy(*task, ignore_index=NO_LABEL, reduction="sum")
            for task in zip(logits, staged.labels.unbind(dim=1), strict=True)
        ]
        return torch.stack(losses).sum()

    def staged_loss(self, staged: Staged) -> Tensor:
        return self._loss(self._logits(staged), staged)

    def validation_sums(self, batch: Batch) -> list[float]:
        """The loss; then by task, each class's hits, and its count as a label or an answer."""
        assert batch.labels is not None
        staged = self.stage(batch)
        logits = self._logits(staged)
        sums = [self._loss(logits, staged).item()]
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
        packed = self._pack(batch, torch.device("cpu"))
        found = best_windows(embedding, weights, tuple(self.settings.widths), packed)
        widths = np.repeat(self.settings.widths, self.settings.filters)
        return (
            np.maximum(found.best + bias, 0),
            found.winners - packed.bounds.numpy()[:, :1],
            widths,
        )
