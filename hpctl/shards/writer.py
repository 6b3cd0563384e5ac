"""Writing shards.

A shard holds whole cases, so that its counts of cases add up across shards. Its tokens number the
shard's own table of words, so that one set of shards serves every vocabulary.
"""

from __future__ import annotations

import math
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from hpctl.corpus.sources import Report
from hpctl.corpus.splits import SPLITS
from hpctl.storage import atomic, file_digest, format_header
from hpctl.streams import stream_key
from hpctl.text.tokens import tokenise


class _Pending:
    """One shard's reports so far: the index in memory, the tokens in a file with no name."""

    def __init__(self, folder: Path) -> None:
        self.tokens = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.index: list[tuple[int, str, str, int, int, tuple[str, ...]]] = []


class RegistryWriter:
    """Takes all of a registry's reports in order, and writes this member's share of its shards."""

    def __init__(
        self, folder: Path, reports: int, shard_reports: int, member: int, members: int
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._shards = math.ceil(reports / shard_reports)
        self._mine = range(member, self._shards, members)
        self._pending: dict[int, _Pending] = defaultdict(lambda: _Pending(folder))
        self._numbers: dict[str, int] = defaultdict(count().__next__)
        self._rows = count()

    def add(self, report: Report) -> None:
        row, shard = next(self._rows), stream_key("shard", report.case) % self._shards
        if shard in self._mine:
            tokens = array("i", map(self._numbers.__getitem__, tokenise(report.text)))
            pending = self._pending[shard]
            pending.tokens.write(tokens)
            split = SPLITS.index(report.split)
            pending.index.append((row, report.id, report.case, split, len(tokens), report.labels))

    def finish(self) -> dict[str, str]:
        """Write the shards, and return each file's digest by its name."""
        words = np.array(list(self._numbers), object)
        digests = {}
        for shard, pending in sorted(self._pending.items()):
            path = self._folder / f"{shard:05}.h5"
            with pending.tokens:
                pending.tokens.seek(0)
                tokens = np.frombuffer(pending.tokens.read(), np.int32)
            _write_shard(path, _shard_arrays(tokens, words, pending.index))
            digests[path.name] = file_digest(path)
        return digests


def _renumber(
    numbers: NDArray[np.int32], names: NDArray[Any]
) -> tuple[NDArray[np.int32], NDArray[Any]]:
    """The numbers anew, into the sorted table of just those names that they use."""
    used = np.flatnonzero(np.bincount(numbers, minlength=len(names)))
    used = used[np.argsort(names[used])]
    new = np.zeros(len(names), np.int32)
    new[used] = np.arange(len(used))
    return new[numbers], names[used]


def _holders(tokens: NDArray[np.int32], holder: NDArray[np.int64], words: int) -> NDArray[np.int64]:
    """For each word, how many distinct holders have it, given each token's holder."""
    pairs = np.sort(holder * words + tokens)
    return np.bincount(pairs[np.diff(pairs, prepend=-1) != 0] % max(words, 1), minlength=words)


def _shard_arrays(
    tokens: NDArray[np.int32], words: NDArray[Any], index: Sequence[tuple[Any, ...]]
) -> dict[str, NDArray[Any]]:
    rows, ids, cases, splits, lengths, labels = zip(*index, strict=True)
    tokens, words = _renumber(tokens, words)
    token_split = np.repeat(np.array(splits, np.uint8), lengths)
    training = token_split == SPLITS.index("train")
    report = np.repeat(np.arange(len(rows)), lengths)[training]
    case = np.unique(np.array(cases, object), return_inverse=True)[1][report]
    label_names, label_numbers = np.unique(np.array(labels, object).ravel(), return_inverse=True)
    return {
        "tokens": tokens,
        "offsets": np.cumsum([0, *lengths]),
        "rows": np.array(rows),
        "ids": np.array(ids, object),
        "cases": np.array(cases, object),
        "splits": np.array(splits, np.uint8),
        "labels": label_numbers.reshape(len(rows), -1).astype(np.int32),
        "label_names": label_names,
        "words": words,
        "word_reports": _holders(tokens[training], report, len(words)),
        "word_cases": _holders(tokens[training], case, len(words)),
        "word_tokens": np.stack(
            [
                np.bincount(tokens[token_split == s], minlength=len(words))
                for s in range(len(SPLITS))
            ]
        ),
    }


def _write_shard(path: Path, arrays: dict[str, NDArray[Any]]) -> None:
    # One writer a file, so no lock is needed; some parallel file systems have none.
    with atomic(path) as partial, h5py.File(partial, "w", locking=False) as file:
        file.attrs.update(format_header("shard"))
        for name, values in arrays.items():
            kind = h5py.string_dtype() if values.dtype == object else values.dtype
            file.create_dataset(name, data=values, dtype=kind)
