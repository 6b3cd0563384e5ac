"""A report with spans as the sequences that a shard stores, and back."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from hpctl.config.section import POOLED
from hpctl.data.corpus.reports import Report
from hpctl.data.shards.batch import offsets_of
from hpctl.data.shards.reader import Shard
from hpctl.data.shards.writer import Encoded
from hpctl.data.text.sentences import split_sentences, token_form
from hpctl.data.text.tags import align, tags_of, trimmed
from hpctl.data.variables import doubtful, weak_spans
from hpctl.errors import UserError
from hpctl.spans import Span, Token


def _weak_labels(
    report: Report, variables: Sequence[str], notes: Counter[str]
) -> tuple[list[Span], list[int]]:
    """The spans where the text states the recorded values, and where doubtful mentions start."""
    known = dict(zip(variables, report.labels, strict=True))
    spans, outcomes = weak_spans(report.text, known)
    notes.update(
        f"reports with a weak label for {name}"
        for name, outcome in outcomes.items()
        if outcome == "found"
    )
    notes.update(
        f"reports whose {name} was not found"
        for name, outcome in outcomes.items()
        if outcome == "not found"
    )
    if report.split == "test":  # which mentions are in doubt must not help a prediction
        return spans, []
    return spans, [start for start, _ in doubtful(report.text, known, spans)]


def encode_tagged(report: Report, weak_variables: Sequence[str]) -> Encoded:
    text = report.text
    notes = Counter(report.changes)
    spans, doubts = (
        _weak_labels(report, weak_variables, notes)
        if report.spans is None
        else (list(report.spans), [])
    )
    if any(span.type == POOLED for span in spans):
        raise UserError(
            f"{report.where}: the results use '{POOLED}' for all span types. Rename this one."
        )
    sentences = report.sentences or split_sentences(text)
    joined, aligned, changes = align(sentences, spans)
    notes.update(changes)
    if report.split != "test":  # where the true spans run must not help a prediction
        sentences = joined
    # A sentence in doubt would teach that a true mention is no span.
    left_out = [
        bisect_left(doubts, each[0][0]) < bisect_left(doubts, each[-1][1]) for each in sentences
    ]
    if any(left_out):
        notes["sentences left out for a doubtful weak label"] += sum(left_out)
    forms = [
        token_form(text[start:end]).replace("\0", " ")
        for sentence in sentences
        for start, end in sentence
    ]
    return Encoded(
        strings={
            "tokens": map(str.lower, forms),
            "forms": forms,
            "tags": (tag for sentence in sentences for tag in tags_of(sentence, aligned)),
            "span_types": (span.type for span in spans),
        },
        integers={
            "bounds": chain.from_iterable(chain.from_iterable(sentences)),
            "sentences": (
                -len(each) if out else len(each)
                for each, out in zip(sentences, left_out, strict=True)
            ),
            "spans": (edge for span in spans for edge in span[:2]),
            "text": map(ord, text),
        },
        notes=notes,
        labelled=[name for name in weak_variables if any(span.type == name for span in spans)],
    )


class TaggedReports:
    """A shard's reports, by their place in it."""

    def __init__(self, shard: Shard) -> None:
        names = ("text", "bounds", "sentences", "spans", "span_types")
        self._text, self._bounds, self._sentences, self._spans, self._types = map(
            shard.sequences, names
        )
        self._type_names = shard["span_types_names"]

    def text(self, report: int) -> str:
        return self._text(report).astype("<i4").tobytes().decode("utf-32-le", "replace")

    def _tokens(self, report: int) -> list[Token]:
        return [(start, end) for start, end in self._bounds(report).reshape(-1, 2).tolist()]

    def sentences(self, report: int) -> Iterator[list[Token]]:
        tokens = self._tokens(report)
        for first, last in pairwise(offsets_of(np.abs(self._sentences(report))).tolist()):
            yield tokens[first:last]

    def spans(self, report: int) -> list[Span]:
        """As the file gave them, less the white space at their edges, as in training.

        They are not widened to whole tokens, so a span that no tagger can give stays an error.
        """
        edges = self._spans(report).reshape(-1, 2).tolist()
        types = self._type_names[self._types(report)]
        given = (Span(start, end, kind) for (start, end), kind in zip(edges, types, strict=True))
        return trimmed(self._tokens(report), given)
