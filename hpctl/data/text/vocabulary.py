"""A model's words."""

from __future__ import annotations

from collections.abc import Container, Iterable
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from hpctl.data.text.tokens import UNKNOWN


class Vocabulary:
    """The unknown token, then words in alphabetical order, which tells nothing of their counts."""

    def __init__(self, words: Iterable[str], public: bool = False) -> None:
        self.public = public
        self.words = [UNKNOWN, *sorted(set(words) - {UNKNOWN})]
        self._numbers = {word: number for number, word in enumerate(self.words)}

    def __len__(self) -> int:
        return len(self.words)

    def number(self, word: str) -> int:
        return self._numbers.get(word, 0)

    def encode(self, words: Iterable[str], only: Container[str] | None = None) -> NDArray[np.int64]:
        """Each word's number. Words outside the vocabulary, or outside ``only``, are unknown."""
        number = self._numbers.get
        if only is None:
            return np.fromiter(map(number, words, repeat(0)), np.int64)
        return np.array([number(word, 0) if word in only else 0 for word in words], np.int64)
