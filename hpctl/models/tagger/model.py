"""The BiLSTM-CRF of Lin et al., which tags each token of a sentence in IOB2."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hpctl.data.shards.batch import SentenceBatch, offsets_of
from hpctl.data.text.tags import tag_names
from hpctl.data.text.vocabulary import Vocabulary
from hpctl.kernels.bilstm import bilstm
from hpctl.kernels.conv_pool import conv_pool
from hpctl.kernels.packing import pack
from hpctl.models.base import SPAN_TYPES, AxisNames, Shapes, TaggingModel, Terms, glorot, uniform
from hpctl.models.tagger.pretrained import pretrained_for
from hpctl.models.tagger.settings import TaggerSettings
from hpctl.streams import draw_bits, dropout_scales

_WORD_END_BYTES = 16


def forbidden_moves(tags: Sequence[str]) -> Tensor:
    """The moves that IOB2 forbids, [from, to]. The last stands for the sentence's edge."""
    names = [*tags, "O"]
    return torch.tensor(
        [[to.startswith("I-") and to[2:] != at[2:] for to in names] for at in names]
    )


def _linear(seed: int, name: str, outputs: int, inputs: int) -> nn.ParameterDict:
    return nn.ParameterDict(
        {"weight": glorot(seed, name, outputs, inputs), "bias": torch.zeros(outputs)}
    )


class Tagger(TaggingModel):
    settings: TaggerSettings

    def __init__(self, settings: TaggerSettings, terms: Terms, seed: int) -> None:
        # With frozen features alone the model needs no word of any report, and keeps none.
        super().__init__(
            settings,
            terms if settings.learns_features else replace(terms, vocabulary=Vocabulary([])),
        )
        self.tags = tag_names(terms.labels[SPAN_TYPES])
        self.pretrained = pretrained_for(settings)
        features = self.pretrained.dim
        hidden = settings.hidden_dim
        if settings.learns_features:
            spelling = settings.convolution
            dim = settings.embedding_dim
            features += dim + spelling.filters * len(spelling.widths)
            self.embedding = nn.ParameterDict(
                {"weight": uniform(seed, "words", 0.2, len(terms.vocabulary), dim)}
            )
            # Characters are bytes of UTF-8, so there is no alphabet to agree on or to leak.
            self.characters = nn.ParameterDict(
                {
                    "bytes": uniform(seed, "bytes", 0.5, 256, spelling.dim),
                    "weight": uniform(
                        seed,
                        "characters",
                        0.1,
                        spelling.filters,
                        sum(spelling.widths),
                        spelling.dim,
                    ),
                }
            )
        self.fc1 = _linear(seed, "fc1", settings.fc1_dim, features)
        forgetting = torch.tensor([0.0, 1, 0, 0]).repeat_interleave(hidden).repeat(2, 1)
        self.bilstm = nn.ParameterDict(
            {
                "input": uniform(
                    seed, "input", settings.fc1_dim**-0.5, 2, 4 * hidden, settings.fc1_dim
                ),
                "hidden": uniform(seed, "hidden", hidden**-0.5, 2, 4 * hidden, hidden),
                "bias": forgetting,  # cells start by remembering
            }
        )
        self.fc2 = _linear(seed, "fc2", len(self.tags), 2 * hidden)
        self._forbidden = forbidden_moves(self.tags)
        if settings.crf:
            self.crf = nn.ParameterDict({"moves": torch.zeros(self._forbidden.shape)})

    @staticmethod
    def weight_shapes(settings: TaggerSettings, terms: Terms) -> Shapes:
        tags = len(tag_names(terms.labels[SPAN_TYPES]))
        features = pretrained_for(settings).dim
        hidden = settings.hidden_dim
        spelling = settings.convolution
        shapes: Shapes = {"crf.moves": (tags + 1, tags + 1)} if settings.crf else {}
        if settings.learns_features:
            features += settings.embedding_dim + spelling.filters * len(spelling.widths)
            shapes |= {
                "embedding.weight": (len(terms.vocabulary), settings.embedding_dim),
                "characters.bytes": (256, spelling.dim),
                "characters.weight": (spelling.filters, sum(spelling.widths), spelling.dim),
            }
        return shapes | {
            "fc1.weight": (settings.fc1_dim, features),
            "fc1.bias": (settings.fc1_dim,),
            "bilstm.input": (2, 4 * hidden, settings.fc1_dim),
            "bilstm.hidden": (2, 4 * hidden, hidden),
            "bilstm.bias": (2, 4 * hidden),
            "fc2.weight": (tags, 2 * hidden),
            "fc2.bias": (tags,),
        }

    def word_rows(self) -> Tensor:
        return self.state().get("embedding.weight", torch.zeros(len(self.terms.vocabulary), 0))

    def axis_names(self) -> AxisNames:
        states = [*self.tags, "edge"]
        return {
            "embedding.weight": [self.terms.vocabulary.words],
            "fc2.weight": [self.tags],
            "fc2.bias": [self.tags],
            "crf.moves": [states, states],
        }

    def attachments(self) -> dict[str, Path]:
        return self.settings.input_files()

    def _learned_features(self, batch: SentenceBatch) -> list[Tensor]:
        words = batch.tokens
        if batch.keys is not None:
            lengths = np.diff(batch.offsets)
            places = np.arange(len(words)) - np.repeat(batch.offsets[:-1], lengths)
            draws = draw_bits(np.repeat(~batch.keys, lengths), places)
            words = np.where(draws / 2**64 < self.settings.word_dropout, 0, words)
        spellings = [form.encode(errors="replace") or b" " for form in batch.forms]
        # Of a long word, its two ends.
        spellings = [
            each[:_WORD_END_BYTES] + each[_WORD_END_BYTES:][-_WORD_END_BYTES:] for each in spellings
        ]
        table = self.characters["bytes"]
        widths = self.settings.convolution.widths
        spelt = np.frombuffer(b"".join(spellings), np.uint8).astype(np.int64)
        packed = pack(spelt, offsets_of(map(len, spellings)), len(table), max(widths), self.device)
        by_form = conv_pool(table, self.characters["weight"], widths, packed, self.kernel)
        by_word = functional.embedding(self.tensor(words), self.embedding["weight"], sparse=True)
        return [by_word, by_form.index_select(0, self.tensor(batch.form_of))]

    def forward(self, batch: SentenceBatch) -> Tensor:
        """Each token's scores, [tokens, tags]. A batch with random keys gets dropout."""
        sentence_of = self.tensor(
            np.repeat(np.arange(len(batch.offsets) - 1), np.diff(batch.offsets))
        )

        def dropout(values: Tensor, layer: int) -> Tensor:
            """Variational dropout: one mask for all tokens of a sentence."""
            if batch.keys is None:
                return values
            scales = dropout_scales(
                draw_bits(batch.keys, np.array([layer])), values.shape[1], self.settings.dropout
            )
            return values * self.tensor(scales).index_select(0, sentence_of)

        parts = [self.tensor(batch.pretrained).float()] if self.pretrained.dim else []
        parts += self._learned_features(batch) if self.settings.learns_features else []
        values = functional.linear(
            dropout(torch.cat(parts, dim=1), 0), self.fc1["weight"], self.fc1["bias"]
        )
        weights = (self.bilstm["input"], self.bilstm["hidden"], self.bilstm["bias"])
        fast = self.kernel == "numba"
        values = bilstm(dropout(values, 1), *weights, self.tensor(batch.offsets), fast=fast)
        return functional.linear(dropout(values, 2), self.fc2["weight"], self.fc2["bias"])

    def moves(self) -> Tensor | None:
        if not self.settings.crf:
            return None
        moves: Tensor = self.crf["moves"]
        return moves.masked_fill(self._forbidden.to(self.device), -torch.inf)
