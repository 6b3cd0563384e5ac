"""Random draws that are the same on every Python version."""

from __future__ import annotations

import random
from bisect import bisect
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Generic, TypeVar

from hpctl.streams import stream_key

T = TypeVar("T")


class Dice:
    """A random stream that depends on ``key`` alone.

    Python promises a stable sequence only for `random.Random.random`, not for ``choice`` or
    ``randint``, so every draw is built on it.
    """

    def __init__(self, *key: str | int) -> None:
        self.uniform = random.Random(stream_key("synth", *key)).random

    def chance(self, probability: float) -> bool:
        return self.uniform() < probability

    def between(self, low: int, high: int) -> int:
        """An integer, both ends included."""
        return low + int(self.uniform() * (high - low + 1))

    def pick(self, choices: Sequence[T]) -> T:
        return choices[int(self.uniform() * len(choices))]


class Urn(Generic[T]):
    """Choices with weights."""

    def __init__(self, choices: Iterable[T], weights: Iterable[float]) -> None:
        self._choices = tuple(choices)
        self._bounds = tuple(accumulate(weights))

    def draw(self, dice: Dice) -> T:
        return self._choices[bisect(self._bounds, dice.uniform() * self._bounds[-1])]
