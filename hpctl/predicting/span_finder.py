"""A tagger's bundle, from raw text to spans or values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch

from hpctl.models.tagger import Tagger
from hpctl.predicting.base import on_threads
from hpctl.shards.batch import offsets_of, sentence_batch
from hpctl.spans import Span, Token
from hpctl.text.sentences import split_sentences, token_form
from hpctl.text.tags import spans_of
from hpctl.variables import report_values

SENTENCES_AT_ONCE = 1024


class SpanFinder:
    def __init__(self, model: Tagger, threads: int) -> None:
        self.model, self._threads = model, threads

    def _tag(self, sentences: Sequence[tuple[str, Sequence[Token]]]) -> Iterator[list[Span]]:
        model = self.model
        forms = (token_form(text[start:end]) for text, tokens in sentences for start, end in tokens)
        batch = sentence_batch(
            forms, offsets_of(len(tokens) for _, tokens in sentences), model.terms.vocabulary
        )
        if model.pretrained.dim:
            torch.set_num_threads(self._threads)
            batch = replace(batch, pretrained=model.pretrained.features(sentences, model.device))
            model.use_threads(self._threads)
        tags = model.predict(batch)
        for (_, tokens), (first, last) in zip(
            sentences, pairwise(batch.offsets.tolist()), strict=True
        ):
            yield spans_of(tokens, tags[first:last])

    def _find(
        self, texts: Sequence[str], given: Sequence[list[list[Token]] | None]
    ) -> list[list[Span]]:
        """``given`` holds a report's sentences if its file has its own."""
        sentences = [
            (place, tokens)
            for place, text in enumerate(texts)
            for tokens in given[place] or split_sentences(text)
        ]
        spans: list[list[Span]] = [[] for _ in texts]
        with on_threads(self.model, self._threads):
            for start in range(0, len(sentences), SENTENCES_AT_ONCE):
                some = sentences[start : start + SENTENCES_AT_ONCE]
                for (place, _), found in zip(
                    some, self._tag([(texts[place], tokens) for place, tokens in some]), strict=True
                ):
                    spans[place] += found
        return spans

    def rows(
        self, texts: Sequence[str], given: Sequence[list[list[Token]] | None], values: bool
    ) -> list[Any]:
        found = zip(texts, self._find(texts, given), strict=True)
        if values:
            return [report_values(text, spans) for text, spans in found]
        return [
            [
                {"type": kind, "start": start, "end": end, "text": text[start:end]}
                for start, end, kind in spans
            ]
            for text, spans in found
        ]
