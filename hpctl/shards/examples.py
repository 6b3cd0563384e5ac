"""One split of some registries' shards, in a model's vocabulary and labels, as batches."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpctl.shards.batch import NO_LABEL, Batch
from hpctl.shards.reader import RegistryShards
from hpctl.text.vocabulary import Vocabulary


class Examples:
    """Numbered by registry and then as in the source files, however the shards were cut."""

    def __init__(
        self,
        registries: Sequence[RegistryShards],
        split: str,
        vocabulary: Vocabulary,
        labels: Mapping[str, Sequence[str]],
        max_tokens: int,
        only_words: Container[str] | None = None,
    ) -> None:
        self._shards = [shard for registry in registries for shard in registry.shards]
        self._chosen = [shard.reports_in(split) for shard in self._shards]
        self._lookups = [vocabulary.encode(shard["words"], only_words) for shard in self._shards]
        sizes = [len(chosen) for chosen in self._chosen]
        owners = [number for number, registry in enumerate(registries) for _ in registry.shards]
        rows = self._join([shard["rows"] for shard in self._shards])
        self._order = np.lexsort((rows, np.repeat(owners, sizes)))
        self._shard_of = np.repeat(np.arange(len(sizes)), sizes)[self._order]
        offsets = [shard["offsets"] for shard in self._shards]
        self._starts = self._join([each[:-1] for each in offsets])[self._order]
        lengths = self._join([np.diff(each) for each in offsets])[self._order]
        self._lengths = np.minimum(lengths, max_tokens)

        self._labels = np.empty((len(self), len(labels)), np.int64)
        for task, (names, true) in enumerate(
            zip(labels.values(), self.true_labels().T, strict=True)
        ):
            numbers = {name: number for number, name in enumerate(names)}
            self._labels[:, task] = [numbers.get(name, NO_LABEL) for name in true]

    def _join(self, per_shard: Sequence[NDArray[Any]]) -> NDArray[Any]:
        pairs = zip(per_shard, self._chosen, strict=True)
        return np.concatenate([values[chosen] for values, chosen in pairs])

    def __len__(self) -> int:
        return len(self._order)

    def column(self, name: str) -> NDArray[Any]:
        """A per-report array of the shards, such as ``ids``."""
        return self._join([shard[name] for shard in self._shards])[self._order]

    def true_labels(self) -> NDArray[Any]:
        """[reports, tasks] labels as the registry wrote them."""
        names = [shard["label_names"][shard["labels"]] for shard in self._shards]
        return self._join(names)[self._order]

    def loss_counts(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """For each term of the loss, how many of these examples add to it."""
        counts: NDArray[np.int64] = (self._labels[indices] != NO_LABEL).sum(axis=0)
        return counts

    def batch(self, indices: NDArray[np.int64], keys: NDArray[np.uint64] | None = None) -> Batch:
        offsets = np.concatenate([[0], np.cumsum(self._lengths[indices])])
        tokens = np.empty(offsets[-1], np.int64)
        places = zip(self._shard_of[indices].tolist(), self._starts[indices].tolist(), strict=True)
        for (shard, start), first, last in zip(places, offsets, offsets[1:], strict=False):
            stored = self._shards[shard].tokens[start : start + last - first]
            tokens[first:last] = self._lookups[shard].take(stored)
        return Batch(tokens, offsets, self._labels[indices], keys)
