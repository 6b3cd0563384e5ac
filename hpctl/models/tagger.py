"""The BiLSTM-CRF of Lin et al., which tags each token of a sentence in IOB2."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hpctl.config.models import TaggerSettings
from hpctl.kernels.bilstm import bilstm
from hpctl.kernels.conv_pool import conv_pool
from hpctl.kernels.crf import best_tags, negative_log_likelihood
from hpctl.kernels.packing import pack
from hpctl.models.base import AxisNames, Model, Scores, Terms, f1_scores, glorot, uniform
from hpctl.models.pretrained import pretrained_for
from hpctl.shards.batch import SentenceBatch, offsets_of
from hpctl.streams import draw_bits, dropout_scales
from hpctl.text.sentences import SEGMENTER
from hpctl.text.tags import spans_of, tag_names
from hpctl.text.vocabulary import Vocabulary

SPAN_TYPES = "types"  # the tagger's one entry among the labels
_WORD_END_BYTES = 16


def forbidden_moves(tags: Sequence[str]) -> Tensor:
    """[from, to], where the last stands for the sentence's edge. An I- only continues its type."""
    names = [*tags, "O"]
    return torch.tensor(
        [[to.startswith("I-") and to[2:] != at[2:] for to in names] for at in names]
    )


def _linear(seed: int, name: str, outputs: int, inputs: int) -> nn.ParameterDict:
    return nn.ParameterDict(
        {"weight": glorot(seed, name, outputs, inputs), "bias": torch.zeros(outputs)}
    )


class Tagger(Model):
    TOKENISER = SEGMENTER
    settings: TaggerSettings

    def __init__(self, settings: TaggerSettings, terms: Terms, seed: int) -> None:
        # With frozen features alone the model needs no word of any report, and keeps none.
        super().__init__(
            terms if settings.learns_features else replace(terms, vocabulary=Vocabulary([]))
        )
        self.settings, self.tags = settings, tag_names(terms.labels[SPAN_TYPES])
        self.pretrained = pretrained_for(settings)
        features, hidden = self.pretrained.dim, settings.hidden_dim
        if settings.learns_features:
            spelling, dim = settings.convolution, settings.embedding_dim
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

    @property
    def fast(self) -> bool:
        """Whether the BiLSTM and the CRF take their compiled forms."""
        return self.kernel == "numba"

    def axis_names(self) -> AxisNames:
        states = [*self.tags, "edge"]
        return {
            "embedding.weight": [self.terms.vocabulary.words],
            "fc2.weight": [self.tags],
            "fc2.bias": [self.tags],
            "crf.moves": [states, states],
        }

    def attachments(self) -> dict[str, Path]:
        encoder = Path(self.settings.encoder) if self.settings.encoder else None
        files = {"word_vectors": self.settings.word_vectors, "encoder": encoder}
        return {key: path for key, path in files.items() if path and path.exists()}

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
        table, widths = self.characters["bytes"], self.settings.convolution.widths
        spelt = np.frombuffer(b"".join(spellings), np.uint8).astype(np.int64)
        packed = pack(spelt, offsets_of(map(len, spellings)), len(table), max(widths), self.device)
        by_form = conv_pool(table, self.characters["weight"], widths, packed, self.kernel)
        by_word = functional.embedding(self.tensor(words), self.embedding["weight"], sparse=True)
        return [by_word, by_form.index_select(0, self.tensor(batch.form_of))]

    def forward(self, batch: SentenceBatch) -> Tensor:
        """[tokens, tags]. A batch with random keys gets dropout."""
        sentence_of = self.tensor(
            np.repeat(np.arange(len(batch.offsets) - 1), np.diff(batch.offsets))
        )

        def dropout(values: Tensor, layer: int) -> Tensor:
            """Variational: one mask for all tokens of a sentence."""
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
        values = bilstm(dropout(values, 1), *weights, self.tensor(batch.offsets), fast=self.fast)
        return functional.linear(dropout(values, 2), self.fc2["weight"], self.fc2["bias"])

    def _moves(self) -> Tensor:
        moves: Tensor = self.crf["moves"]
        return moves.masked_fill(self._forbidden.to(self.device), -torch.inf)

    def _loss(self, emissions: Tensor, batch: SentenceBatch) -> Tensor:
        tags, offsets = self.tensor(batch.labels), self.tensor(batch.offsets)
        if not self.settings.crf:
            return functional.cross_entropy(emissions, tags, reduction="sum")
        return negative_log_likelihood(emissions, self._moves(), tags, offsets, fast=self.fast)

    def _decode(self, emissions: Tensor, batch: SentenceBatch) -> list[str]:
        if not self.settings.crf:
            return [self.tags[tag] for tag in emissions.argmax(dim=1).tolist()]
        return [
            self.tags[tag]
            for tag in best_tags(emissions, self._moves(), torch.from_numpy(batch.offsets)).tolist()
        ]

    def staged_loss(self, staged: SentenceBatch) -> Tensor:
        return self._loss(self(staged), staged)

    @torch.no_grad()
    def predict(self, batch: SentenceBatch) -> list[str]:
        """Each token's tag."""
        return self._decode(self(batch), batch)

    def validation_sums(self, batch: SentenceBatch) -> list[float]:
        assert batch.labels is not None
        emissions = self(batch)
        tokens = list(pairwise(range(len(emissions) + 1)))
        true, predicted = (
            {
                span
                for first, last in pairwise(batch.offsets.tolist())
                for span in spans_of(tokens[first:last], tags[first:last])
            }
            for tags in (
                [self.tags[tag] for tag in batch.labels.tolist()],
                self._decode(emissions, batch),
            )
        )
        hits = Counter(span.type for span in true & predicted)
        involved = Counter(span.type for span in [*true, *predicted])
        types = sorted({tag[2:] for tag in self.tags})
        counts = [each[name] for each in (hits, involved) for name in types]
        return [self._loss(emissions, batch).item(), *counts]

    def validation_scores(self, sums: Sequence[float], examples: int) -> Scores:
        """The loss is one minus span F1, since the likelihood turns worse long before spans do.

        A little of the likelihood shows progress while no span is right yet.
        """
        micro, macro = f1_scores(*np.reshape(sums[1:], (2, -1)))
        return Scores(loss=1 - micro + 1e-3 * sums[0] / examples, micro_f1=micro, macro_f1=macro)
