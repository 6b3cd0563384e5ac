"""A split's sentences as batches, with the pretrained features cached beside the shards."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hpctl.data.shards.batch import NO_LABEL, SentenceBatch, offsets_of, sentence_batch
from hpctl.data.shards.examples import Examples, Indices, Reports, runs
from hpctl.data.shards.hdf5 import StoredArray
from hpctl.data.shards.reader import Shard
from hpctl.data.text.vocabulary import Vocabulary


def features_path(features: Path, shard: Shard) -> Path:
    return features / shard.path.parent.name / shard.path.name


class SentenceExamples(Examples):
    def __init__(
        self,
        reports: Reports,
        vocabulary: Vocabulary,
        tags: Sequence[str | None],  # None for one that is withheld
        features: Path | None = None,
        only_words: Container[str] | None = None,
    ) -> None:
        shards = reports.shards
        # Each shard lists its sentences' lengths, negative for one that is left out of training.
        stored = [shard["sentences"] for shard in shards]
        firsts, counts = reports.extents("sentences")
        chosen = runs(offsets_of(map(len, stored))[reports.shard_of] + firsts, counts)
        lengths = np.concatenate(stored).astype(np.int64)[chosen]
        starts = np.concatenate([np.abs(each).cumsum() - np.abs(each) for each in stored])[chosen]
        self.report_of = np.repeat(np.arange(len(reports)), counts)[lengths > 0]
        super().__init__(
            reports, reports.shard_of[self.report_of], starts[lengths > 0], lengths[lengths > 0]
        )

        self._vocabulary, self._only_words = vocabulary, only_words
        numbers = {tag: number for number, tag in enumerate(tags)}
        self._forms, self._tags = (
            [shard.stored(name) for shard in shards] for name in ("forms", "tags")
        )
        self._form_names = [shard["forms_names"] for shard in shards]
        stored_tags = [shard["tags_names"] for shard in shards]
        # In the loss, a type that the model lacks counts as outside any span.
        self._tag_numbers = [
            np.array([numbers.get(tag, 0) for tag in names], np.int64) for names in stored_tags
        ]
        starts_of_spans = {tag for names in stored_tags for tag in names if tag.startswith("B-")}
        lacked = {tag: k for k, tag in enumerate(sorted(starts_of_spans - set(numbers)))}
        self._lacked_count = len(lacked)
        self._lacked_numbers = [
            np.array([lacked.get(tag, NO_LABEL) for tag in names], np.int64)
            for names in stored_tags
        ]
        self._bounds = [shard.stored("bounds", width=2) for shard in shards]
        paths = [features_path(features, shard) for shard in shards] if features else []
        self._features = [StoredArray(path, "features", "features") for path in paths]

    def bounds(self, indices: Indices) -> NDArray[np.int32]:
        """[tokens, 2]: each token's start and end in its report's text."""
        return self._read(indices, self._bounds)

    def batch(self, indices: Indices, keys: NDArray[np.uint64] | None = None) -> SentenceBatch:
        forms = self._read(indices, self._forms, self._form_names)
        offsets = offsets_of(self.lengths[indices])
        return replace(
            sentence_batch(forms.tolist(), offsets, self._vocabulary, self._only_words),
            labels=self._read(indices, self._tags, self._tag_numbers),
            keys=keys,
            lacked=self._read(indices, self._tags, self._lacked_numbers),
            lacked_count=self._lacked_count,
            pretrained=self._read(indices, self._features) if self._features else None,
        )
