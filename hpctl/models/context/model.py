"""The case-level context of Gao et al.: a report's vector attends to those of its case."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hpctl.models.base import AxisNames, ClassifierModel, Terms, glorot
from hpctl.models.context.cases import CaseBatch
from hpctl.models.context.settings import ContextSettings
from hpctl.models.heads import Heads
from hpctl.streams import draw_bits, dropout_scales


class Inputs(NamedTuple):
    batch: CaseBatch
    seen: Tensor  # [reports, most seen]
    of_vectors: Tensor | None = None  # dropout's factors, [reports, 1, the vectors' size]
    of_weights: Tensor | None = None  # [reports, most seen, heads]


class CaseContext(ClassifierModel):
    """Unlike the paper's, its heads also read a report's own vector, which attention may lose."""

    settings: ContextSettings

    def __init__(self, settings: ContextSettings, terms: Terms, seed: int) -> None:
        super().__init__(settings, terms)
        self.frozen = settings.frozen_model()
        inputs, width = self.frozen.vector_size, settings.heads * settings.head_dim
        maps = torch.cat([glorot(seed, f"context {each}", width, inputs) for each in "qkv"])
        self.maps = nn.ParameterDict({"weight": maps, "bias": torch.zeros(3 * width)})
        heads = Heads(terms, width + inputs, seed)
        self.trained = nn.ModuleDict({"context": self.maps, "heads": heads})

    @property
    def network(self) -> nn.Module:
        return self.trained

    def axis_names(self) -> AxisNames:
        return Heads.axis_names(self.terms)

    def word_rows(self) -> Tensor:
        return torch.empty(len(self.terms.vocabulary), 0)

    def attachments(self) -> dict[str, Path]:
        return self.settings.input_files()

    def use_threads(self, threads: int) -> None:
        self.frozen.use_threads(threads)

    def inputs(self, batch: CaseBatch) -> Inputs:
        seen = self.tensor(batch.seen)
        if batch.keys is None:
            return Inputs(batch, seen)
        rate, (reports, most) = self.settings.dropout, batch.seen.shape
        keys = draw_bits(batch.keys, np.arange(2)[:, None])
        of_vectors = dropout_scales(keys[0], self.frozen.vector_size, rate)[:, None]
        of_weights = dropout_scales(keys[1], most * self.settings.heads, rate)
        return Inputs(
            batch, seen, *map(self.tensor, (of_vectors, of_weights.reshape(reports, most, -1)))
        )

    def _vectors(self, batch: CaseBatch) -> Tensor:
        if batch.vectors is not None:
            return self.tensor(batch.vectors)
        none = torch.empty(0, self.frozen.vector_size, device=self.device)
        parts = (self.frozen.report_vectors(self.frozen.inputs(each)) for each in batch.batches())
        return torch.cat([none, *parts])

    def _mapped(self, vectors: Tensor) -> Tensor:
        """[..., 3, heads, head_dim]: a query, a key and a value."""
        mapped = functional.elu(functional.linear(vectors, self.maps["weight"], self.maps["bias"]))
        return torch.unflatten(mapped, -1, (3, self.settings.heads, self.settings.head_dim))

    def forward(self, inputs: Inputs) -> Any:
        vectors, seen = self._vectors(inputs.batch), inputs.seen
        # The report models' vectors differ much in size.
        vectors = functional.layer_norm(vectors, vectors.shape[1:])
        if inputs.of_vectors is None:
            own, mapped = vectors[seen[:, 0]], self._mapped(vectors)[seen]
        else:
            dropped = vectors[seen] * inputs.of_vectors
            own, mapped = dropped[:, 0], self._mapped(dropped)
        queries, keys, values = mapped.unbind(dim=2)  # each [reports, most seen, heads, head_dim]
        scores = (queries[:, :1] * keys).sum(dim=3) / self.settings.head_dim**0.5
        weights = scores.masked_fill(seen[..., None] < 0, -torch.inf).softmax(dim=1)
        if inputs.of_weights is not None:
            weights = weights * inputs.of_weights
        attended = (weights[..., None] * values).sum(dim=1).flatten(1)
        return self.trained["heads"](torch.cat([attended, own], dim=1))
