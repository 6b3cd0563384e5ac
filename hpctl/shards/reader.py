"""Reading a registry's shards. Only the index is held in memory; tokens stay on disk."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from hpctl.corpus.splits import SPLITS
from hpctl.errors import UserError
from hpctl.storage import check_format, file_digest, read_json, write_json

_INDEX = "index.json"


def write_index(folder: Path, digests: Mapping[str, str]) -> None:
    write_json(folder / _INDEX, "shard-index", {"shards": dict(sorted(digests.items()))})


def _read_index(folder: Path) -> dict[str, str]:
    return dict(read_json(folder / _INDEX, "shard-index")["shards"])


def verify_shards(folder: Path, member: int, members: int) -> None:
    """Check this member's share of a registry's shards against their digests."""
    for name, digest in list(_read_index(folder).items())[member::members]:
        path = folder / name
        if not path.is_file() or file_digest(path) != digest:
            raise UserError(
                f"Shard {path} is {'damaged' if path.is_file() else 'missing'}. Delete "
                f"{folder.parent} and run again: shards are rebuilt and trained models are kept."
            )


class Shard:
    def __init__(self, path: Path) -> None:
        self._file = h5py.File(path, "r", locking=False)
        check_format(path, "shard", self._file.attrs)
        self.tokens = self._file["tokens"]

    def __getitem__(self, name: str) -> NDArray[Any]:
        dataset = self._file[name]
        values: NDArray[Any] = (dataset.asstr() if dataset.dtype == object else dataset)[()]
        return values

    def reports_in(self, split: str) -> NDArray[np.int64]:
        return np.flatnonzero(self["splits"] == SPLITS.index(split))

    def close(self) -> None:
        self._file.close()


class RegistryShards:
    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.shards = [Shard(folder / file) for file in _read_index(folder)]

    def _per_word(self, array: str, row: int | None = None) -> Counter[str]:
        total: Counter[str] = Counter()
        for shard in self.shards:
            counts = shard[array] if row is None else shard[array][row]
            found = counts > 0
            total.update(dict(zip(shard["words"][found], counts[found].tolist(), strict=True)))
        return total

    def training_reports_per_word(self) -> Counter[str]:
        return self._per_word("word_reports")

    def training_cases_per_word(self) -> Counter[str]:
        return self._per_word("word_cases")

    def tokens_per_word(self, split: str) -> Counter[str]:
        return self._per_word("word_tokens", SPLITS.index(split))

    def training_labels(self, task: int) -> set[str]:
        labels: set[str] = set()
        for shard in self.shards:
            labels.update(shard["label_names"][shard["labels"][shard.reports_in("train"), task]])
        return labels - {""}

    def close(self) -> None:
        for shard in self.shards:
            shard.close()
