"""Reading a registry's shards."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np
from numpy.typing import NDArray

from hpctl.corpus.splits import SPLITS
from hpctl.errors import UserError
from hpctl.shards.counts import count_words
from hpctl.storage import check_format, file_digest, read_json, write_json
from hpctl.streams import stream_key

_INDEX = "index.json"


def write_index(folder: Path, digests: Mapping[str, str]) -> None:
    write_json(folder / _INDEX, "shard-index", {"shards": dict(sorted(digests.items()))})


def read_index(folder: Path) -> dict[str, str]:
    return dict(read_json(folder / _INDEX, "shard-index")["shards"])


def verify_shards(folder: Path, member: int, members: int) -> None:
    """Check this member's share of a registry's shards against their digests."""
    for name, digest in list(read_index(folder).items())[member::members]:
        path = folder / name
        if not path.is_file() or file_digest(path) != digest:
            raise UserError(
                f"Shard {path} is {'damaged' if path.is_file() else 'missing'}. Delete "
                f"{folder.parent} and run again: shards are rebuilt and trained models are kept."
            )


def read_array(path: Path, kind: str, name: str) -> NDArray[Any]:
    """Strings are read. Numbers are mapped, so they stay on disk until they are used."""
    with h5py.File(path, "r", locking=False) as file:
        check_format(path, kind, file.attrs)
        dataset = file[name]
        values: NDArray[Any]
        if dataset.dtype == object:
            values = dataset.asstr()[()]
        elif dataset.size:
            values = np.memmap(path, dataset.dtype, "r", dataset.id.get_offset(), dataset.shape)
        else:
            values = np.empty(dataset.shape, dataset.dtype)
    return np.asarray(values)


@dataclass(frozen=True)
class Shard:
    path: Path
    training_cases: frozenset[str] | None = None  # if only some are used

    def __getitem__(self, name: str) -> NDArray[Any]:
        return read_array(self.path, "shard", name)

    def reports_in(self, split: str) -> NDArray[np.int64]:
        reports = np.flatnonzero(self["splits"] == SPLITS.index(split))
        if split != "train" or self.training_cases is None:
            return reports
        return reports[[case in self.training_cases for case in self["cases"][reports]]]

    def word_counts(self, split: str) -> NDArray[np.int64]:
        counts: NDArray[np.int64] = self["word_counts"][SPLITS.index(split)]
        if self.training_cases is None:
            return counts
        counted = (self["tokens"], self["tokens_offsets"], self["cases"])
        return count_words(*counted, self.reports_in(split), counts.shape[1])

    def sequences(self, name: str) -> Callable[[int], NDArray[Any]]:
        """A function from a report's number to its stored sequence of this name."""
        values, offsets = self[name], self[f"{name}_offsets"]
        return lambda report: values[offsets[report] : offsets[report + 1]]

    def labels(self) -> NDArray[Any]:
        """[reports, label columns]"""
        labels: NDArray[Any] = self["labels_names"][self["labels"]]
        return labels.reshape(len(self["rows"]), -1)


@dataclass(frozen=True)
class RegistryShards:
    shards: list[Shard]

    @classmethod
    def open(cls, folder: Path) -> RegistryShards:
        return cls([Shard(folder / file) for file in read_index(folder)])

    def with_percent(self, percent: int, seed: int) -> RegistryShards:
        """With only this share of the training cases. A larger share includes a smaller one."""
        if percent == 100:
            return self
        cases = {
            case for shard in self.shards for case in shard["cases"][shard.reports_in("train")]
        }
        shuffled = sorted(cases, key=lambda case: stream_key(seed, "percent", case))
        kept = frozenset(shuffled[: -(-len(cases) * percent // 100)])
        return RegistryShards([Shard(shard.path, kept) for shard in self.shards])

    def per_word(
        self, what: Literal["tokens", "reports", "cases"], split: str = "train"
    ) -> Counter[str]:
        total: Counter[str] = Counter()
        for shard in self.shards:
            counts = shard.word_counts(split)[("tokens", "reports", "cases").index(what)]
            found = counts > 0
            total.update(
                dict(zip(shard["tokens_names"][found], counts[found].tolist(), strict=True))
            )
        return total
