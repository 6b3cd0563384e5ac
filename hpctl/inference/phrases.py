"""The phrases that drove an answer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hpctl.data.shards.batch import Batch
from hpctl.data.text.tokens import chunks_of_tokens
from hpctl.models.base import Evidence

_PHRASES, _SEPARATOR = 3, " | "


def _strongest(
    starts: NDArray[np.int64], stops: NDArray[np.int64], pushes: NDArray[np.float32]
) -> list[tuple[int, int]]:
    """Windows that do not overlap, each the one that pushes most where the most pushing is left."""
    left = pushes.astype(np.float64)
    windows = []
    for _ in range(_PHRASES):
        edges = np.bincount(starts, left, stops.max() + 1) - np.bincount(stops, left)
        token = edges.cumsum().argmax()
        covering = np.where((starts <= token) & (token < stops), left, 0)
        if covering.max() <= 0:
            break
        start, stop = starts[covering.argmax()], stops[covering.argmax()]
        windows.append((int(start), int(stop)))
        left[(starts < stop) & (start < stops)] = 0
    return windows


def driving_phrases(
    evidence: Evidence, texts: Sequence[str], batch: Batch, labels: NDArray[np.int64]
) -> NDArray[np.object_]:
    """[reports, tasks]: up to three stretches of each report as it is written, strongest first."""
    phrases = np.full(labels.shape, "", object)
    for report, (text, length) in enumerate(zip(texts, np.diff(batch.offsets), strict=True)):
        chunks, chunk_of = chunks_of_tokens(text)
        for task, label in enumerate(labels[report]):
            if length and label >= 0:
                starts, stops, pushes = evidence(report, task)
                windows = _strongest(starts.clip(0, length), stops.clip(0, length), pushes)
                found = (
                    " ".join(chunks[chunk_of[start] : chunk_of[stop - 1] + 1])
                    for start, stop in windows
                )
                phrases[report, task] = _SEPARATOR.join(found)
    return phrases
