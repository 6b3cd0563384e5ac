"""Finding the spans of a report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from itertools import islice, pairwise
from pathlib import Path

import h5py
import numpy as np
import torch

from hpctl.config.models import TaggerSettings
from hpctl.corpus.reports import Report
from hpctl.corpus.spellings import LabelOffer
from hpctl.evaluation.predictions import Predictions, prediction_columns
from hpctl.evaluation.span_predictions import (
    SPAN_COLUMNS,
    TRUTH_COLUMNS,
    read_span_predictions,
    read_value_predictions,
)
from hpctl.models import baselines
from hpctl.models.base import Model
from hpctl.models.pretrained import pretrained_for, store_word_vectors
from hpctl.models.tagger import SPAN_TYPES, Tagger
from hpctl.parallel.group import Group
from hpctl.predicting.span_finder import SENTENCES_AT_ONCE, SpanFinder
from hpctl.problems.base import Problem, Row
from hpctl.problems.tagged_reports import TaggedReports, encode_tagged
from hpctl.shards.examples import Indices, Reports
from hpctl.shards.reader import RegistryShards, Shard
from hpctl.shards.sentences import SentenceExamples, features_path
from hpctl.shards.writer import Encoded
from hpctl.spans import Span
from hpctl.storage import atomic, file_digest, format_header
from hpctl.text.sentences import SEGMENTER
from hpctl.text.tags import spans_of, tag_names
from hpctl.text.vocabulary import Vocabulary
from hpctl.training.loop import scoring_batches
from hpctl.variables import read_value, report_values

_VECTORS = "word_vectors.safetensors"


class Tagging(Problem):
    TOKENISER = SEGMENTER

    def _settings_in(self, folder: Path) -> TaggerSettings:
        settings = self.config.model
        assert isinstance(settings, TaggerSettings)
        return (
            settings.model_copy(update={"word_vectors": folder / _VECTORS})
            if settings.word_vectors
            else settings
        )

    @property
    def settings(self) -> TaggerSettings:
        return self._settings_in(self.features)

    @property
    def note(self) -> str:
        weak = "Span scores are against weak labels, which were found by matching recorded values."
        return weak if self.config.data.weak_labels else ""

    def encode(self, report: Report) -> Encoded:
        return encode_tagged(report, list(self.config.data.weak_labels))

    def frozen_inputs(self) -> list[object]:
        given = self.config.model
        assert isinstance(given, TaggerSettings)
        inputs: list[object] = (
            [file_digest(given.word_vectors), given.max_word_vectors] if given.word_vectors else []
        )
        if given.encoder:
            inputs.append(
                file_digest(Path(given.encoder)) if Path(given.encoder).is_dir() else given.encoder
            )
        return inputs

    def store_frozen_inputs(self, folder: Path) -> None:
        given = self.config.model
        assert isinstance(given, TaggerSettings)
        if given.word_vectors:
            store_word_vectors(given.word_vectors, given.max_word_vectors, folder / _VECTORS)

    def cache_features(self, shard: Shard, folder: Path, device: torch.device) -> None:
        pretrained, stored = pretrained_for(self._settings_in(folder)), TaggedReports(shard)
        texts = ((report, stored.text(report)) for report in range(len(shard["rows"])))
        sentences = (
            (text, tokens) for report, text in texts for tokens in stored.sentences(report)
        )
        with (
            atomic(features_path(folder, shard)) as partial,
            h5py.File(partial, "w", locking=False) as file,
        ):
            file.attrs.update(format_header("features"))
            cached, done = (
                file.create_dataset("features", (len(shard["tokens"]), pretrained.dim), np.float16),
                0,
            )
            while some := list(islice(sentences, SENTENCES_AT_ONCE)):
                features = pretrained.features(some, device)
                cached[done : done + len(features)] = features
                done += len(features)

    def training_labels(self, shards: RegistryShards) -> LabelOffer:
        return {SPAN_TYPES: {name: name for name in sorted(self.label_cases(shards)[SPAN_TYPES])}}

    def label_cases(self, shards: RegistryShards) -> dict[str, Counter[str]]:
        pairs: set[tuple[str, str]] = set()
        for shard in shards.shards:
            of_report, names, cases = (
                shard.sequences("span_types"),
                shard["span_types_names"],
                shard["cases"],
            )
            pairs.update(
                (cases[report], kind)
                for report in shard.reports_in("train")
                for kind in names[of_report(report)]
            )
        return {SPAN_TYPES: Counter(kind for _, kind in pairs)}

    def no_labels(self, task: str) -> str:
        return "No training report has a span. Check the annotations, or data.weak_labels."

    def examples(
        self,
        model: Model,
        reports: Reports,
        only_words: Container[str] | None = None,
        only_labels: LabelOffer | None = None,
    ) -> SentenceExamples:
        assert isinstance(model, Tagger)
        features = self.features if model.pretrained.dim else None
        taught = set(tag_names(only_labels[SPAN_TYPES]) if only_labels else model.tags)
        tags = [tag if tag in taught else None for tag in model.tags]
        return SentenceExamples(reports, model.terms.vocabulary, tags, features, only_words)

    def fit_baseline(self, name: str, shards: Mapping[str, RegistryShards]) -> baselines.Tagging:
        (own,) = shards.values()
        tags = tag_names(self.training_labels(own)[SPAN_TYPES])
        examples = SentenceExamples(Reports([own], "train"), Vocabulary([]), tags)
        batch = examples.batch(np.arange(len(examples)))
        assert batch.labels is not None
        return baselines.BASELINES[name](batch, [tags[tag] for tag in batch.labels.tolist()])

    def tables(self) -> dict[str, list[str]]:
        weak = self.config.data.weak_labels
        tables = {"predictions": SPAN_COLUMNS, "truth": TRUTH_COLUMNS}
        return tables | ({"values": prediction_columns(weak)} if weak else {})

    def predict(
        self, model: SpanFinder | baselines.Tagging, reports: Reports, registry: str, group: Group
    ) -> Iterator[Row]:
        if isinstance(model, SpanFinder):
            examples, tag = self.examples(model.model, reports), model.model.predict
        else:
            examples, tag = SentenceExamples(reports, Vocabulary([]), []), model  # type: ignore[assignment]
        stored = [TaggedReports(shard) for shard in reports.shards]
        ids, cases, recorded = reports.column("ids"), reports.column("cases"), reports.labels()
        for indices in scoring_batches(reports, group):
            for index, spans in _spans_by_report(tag, examples, indices).items():
                source, place = stored[reports.shard_of[index]], reports.place_in_shard[index]
                text, report = source.text(place), [ids[index], cases[index], registry]
                for start, end, kind in spans:
                    yield "predictions", [ids[index], registry, kind, start, end, text[start:end]]
                for true in [[span.type, span.start, span.end] for span in source.spans(place)] or [
                    [""] * 3
                ]:
                    yield "truth", [*report, *true]
                if self.config.data.weak_labels:
                    values, cells = (
                        report_values(text, spans),
                        zip(self.config.data.weak_labels, recorded[index], strict=True),
                    )
                    pairs = [(read_value(name, cell) or "", values[name]) for name, cell in cells]
                    yield "values", [*report, *(value for pair in pairs for value in pair)]

    def read_predictions(self, tables: Mapping[str, Path]) -> list[Predictions]:
        values = [read_value_predictions(tables["values"])] if "values" in tables else []
        return [read_span_predictions(tables["predictions"], tables["truth"]), *values]


def _spans_by_report(
    tag: baselines.Tagging, examples: SentenceExamples, reports: Indices
) -> dict[int, list[Span]]:
    spans: dict[int, list[Span]] = {report: [] for report in reports.tolist()}
    first, last = np.searchsorted(examples.report_of, [reports[0], reports[-1] + 1])
    for start in range(first, last, SENTENCES_AT_ONCE):
        sentences = np.arange(start, min(start + SENTENCES_AT_ONCE, last))
        batch, tokens = examples.batch(sentences), examples.bounds(sentences).tolist()
        tags = tag(batch)
        for report, (low, high) in zip(
            examples.report_of[sentences].tolist(), pairwise(batch.offsets.tolist()), strict=True
        ):
            spans[report] += spans_of(tokens[low:high], tags[low:high])
    return spans
