"""The multitask CNN of Alawad et al., which gives a report one code a task."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from hpctl.config.models import MTCNNSettings
from hpctl.kernels.conv_pool import conv_pool
from hpctl.kernels.conv_pool_cpu import best_windows
from hpctl.kernels.conv_pool_device import distinct_rows
from hpctl.kernels.packing import Packed, pack
from hpctl.models.bags import word_weights
from hpctl.models.base import AxisNames, Model, Scores, Terms, f1_scores, glorot, uniform
from hpctl.shards.batch import NO_LABEL, Batch
from hpctl.streams import dropout_scales, generator
from hpctl.text.tokens import TOKENISER

_SHARE_OF_REFINEMENTS = 0.75  # chosen on TCGA's validation split
_TEMPERATURES = 2 ** (np.arange(-4, 13) / 8)


class Staged(NamedTuple):
    """A batch on the model's device."""

    text: Packed
    labels: Tensor | None
    dropout: Tensor | None  # [reports, features]
    bag: Tensor | None  # [reports, distinct words]


def _nestings(labels: Mapping[str, Sequence[str]]) -> Iterator[tuple[int, int, Tensor]]:
    """Pairs of tasks, and [the first's labels, the second's]: 1 where the second refines it."""
    for (wide, stems), (fine, codes) in permutations(enumerate(labels.values()), 2):
        links = np.equal.outer(
            np.array([f"{stem}." for stem in stems], object),
            np.array([code[: code.find(".") + 1] for code in codes], object),
        )
        if links.any():
            yield wide, fine, torch.from_numpy(links).float()


class MTCNN(Model):
    TOKENISER = TOKENISER
    settings: MTCNNSettings

    def __init__(self, settings: MTCNNSettings, terms: Terms, seed: int) -> None:
        super().__init__(terms)
        self.settings = settings
        self.class_counts = [len(labels) for labels in terms.labels.values()]
        dim, filters, widths = settings.embedding_dim, settings.filters, settings.widths
        features, classes = len(widths) * filters, sum(self.class_counts)
        inputs = features + settings.bag_dim

        def rows(name: str, size: int) -> Tensor:
            shape = (len(terms.vocabulary), size)
            draws = generator(seed, "weights", name).standard_normal(shape, np.float32)
            return torch.from_numpy(0.05 * draws)

        # Glorot's bounds, for each convolution and each head as a layer of its own.
        tap_bounds = (6 / (np.repeat(widths, widths)[:, None] * (dim + filters))) ** 0.5
        heads = [
            glorot(seed, f"head {task}", len(labels), inputs)
            for task, labels in terms.labels.items()
        ]
        self.embedding = nn.ParameterDict({"weight": rows("embedding", dim)})
        if settings.bag_dim:
            self.embedding["bag"] = rows("bag", settings.bag_dim)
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
        self._nested = []
        for wide, fine, links in _nestings(terms.labels if settings.nested_labels else {}):
            self._nested.append((wide, fine))
            self.register_buffer(f"links_{wide}_{fine}", links, persistent=False)

    def word_rows(self) -> Tensor:
        return torch.cat([table.detach() for table in self.embedding.values()], dim=1)

    def axis_names(self) -> AxisNames:
        classes = [(task, label) for task, labels in self.terms.labels.items() for label in labels]
        return {
            "embedding.weight": [self.terms.vocabulary.words],
            "embedding.bag": [self.terms.vocabulary.words],
            "heads.weight": [classes],
            "heads.bias": [classes],
        }

    def _pack(self, batch: Batch, device: torch.device) -> Packed:
        words, gap = len(self.terms.vocabulary), max(self.settings.widths)
        return pack(batch.tokens, batch.offsets, words, gap, device)

    def stage(self, batch: Batch) -> Staged:
        """A batch with random keys gets dropout."""
        labels, dropout = None if batch.labels is None else self.tensor(batch.labels), None
        text, bag = self._pack(batch, self.device), None
        if batch.keys is not None:
            features = self.heads["weight"].shape[1]
            dropout = self.tensor(dropout_scales(batch.keys, features, self.settings.dropout))
        if self.settings.bag_dim:
            bag = self.tensor(word_weights(text, batch.keys))
        return Staged(text, labels, dropout, bag)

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
        if staged.bag is not None:
            bag = staged.bag @ distinct_rows(self.embedding["bag"], staged.text)
            features = torch.cat([features, bag], dim=1)
        if staged.dropout is not None:
            features = features * staged.dropout
        logits = functional.linear(features, self.heads["weight"], self.heads["bias"])
        tasks = list(logits.split(self.class_counts, dim=1))
        for wide, fine in self._nested:
            tasks[fine] = tasks[fine] + tasks[wide] @ self.get_buffer(f"links_{wide}_{fine}")
        return tuple(tasks)

    def forward(self, batch: Batch) -> tuple[Tensor, ...]:
        """Each task's logits, [reports, classes]."""
        return self._logits(self.stage(batch))

    def staged_loss(self, staged: Staged) -> Tensor:
        """Every known label has the same weight, whatever its task."""
        assert staged.labels is not None
        losses = [
            functional.cross_entropy(*task, ignore_index=NO_LABEL, reduction="sum")
            for task in zip(self._logits(staged), staged.labels.unbind(dim=1), strict=True)
        ]
        return torch.stack(losses).sum()

    @property
    def _temperatures(self) -> NDArray[np.float64]:
        return _TEMPERATURES if self.settings.calibrated_loss else np.ones(1)

    def validation_sums(self, batch: Batch) -> list[float]:
        """By task: its loss at each temperature, each class's hits, and its labels and answers."""
        assert batch.labels is not None
        sums = []
        for logits, labels in zip(self.predict(batch), batch.labels.T, strict=True):
            true, known = labels[labels != NO_LABEL], logits[labels != NO_LABEL]
            if classes := logits.shape[1]:
                found, scaled = known.argmax(axis=1), known / self._temperatures[:, None, None]
                chances = torch.from_numpy(scaled).log_softmax(dim=2).numpy()
                sums += (-chances[:, np.arange(len(true)), true].sum(axis=1)).tolist()
                sums += np.bincount(true[true == found], minlength=classes).tolist()
                sums += np.bincount(np.concatenate([true, found]), minlength=classes).tolist()
        return sums

    def validation_scores(self, sums: Sequence[float], examples: int) -> Scores:
        """F1 is the mean over tasks, among the labels that the model can give."""
        count = len(self._temperatures)
        sizes = [count + 2 * classes for classes in self.class_counts if classes]
        tasks = np.split(np.array(sums), np.cumsum(sizes))[:-1]
        scores = [f1_scores(*each[count:].reshape(2, -1)) for each in tasks if each[count:].any()]
        micro, macro = np.mean(scores or [(0, 0)], axis=0).tolist()
        loss = float(sum(each[:count].min() for each in tasks)) / examples
        return Scores(loss=loss, micro_f1=micro, macro_f1=macro)

    @torch.no_grad()
    def predict(self, batch: Batch) -> list[NDArray[np.float32]]:
        """Each task's logits. A label that others refine mostly takes the sum of their chances."""
        tasks = list(self(batch))
        for wide, fine in self._nested:
            links, own = self.get_buffer(f"links_{wide}_{fine}"), tasks[wide].softmax(dim=1)
            summed = torch.where(links.any(dim=1), tasks[fine].softmax(dim=1) @ links.T, own)
            tasks[wide] = own.lerp(summed, _SHARE_OF_REFINEMENTS).clamp(min=1e-30).log()
        return [logits.cpu().numpy() for logits in tasks]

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
