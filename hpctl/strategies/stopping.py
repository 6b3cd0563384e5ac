"""When a leg ends, and which steps each of its hops takes."""

from __future__ import annotations

import math
from fractions import Fraction


class Schedule:
    def __init__(self, hop_epochs: float, max_epochs: int, patience: int) -> None:
        # As a fraction, ten hops of 0.1 make exactly one epoch.
        self._hop_epochs = Fraction(hop_epochs).limit_denominator(10_000)
        self._max_epochs, self._patience = max_epochs, patience
        self._cycles = self._best_cycle = 0
        self.best_loss = math.inf

    def _epochs_after(self, cycles: int) -> Fraction:
        return min(cycles * self._hop_epochs, Fraction(self._max_epochs))

    @property
    def epochs(self) -> float:
        return float(self._epochs_after(self._cycles))

    @property
    def best_epochs(self) -> float:
        return float(self._epochs_after(self._best_cycle))

    def steps(self, steps_per_epoch: int) -> range:
        """A registry's steps in this cycle. They go on from where its last hop stopped."""
        first, last = (self._epochs_after(self._cycles + k) * steps_per_epoch for k in (0, 1))
        return range(math.ceil(first), math.ceil(last))

    def end_cycle(self, loss: float) -> bool:
        """Record the cycle's validation loss, and say whether it is the best so far."""
        self._cycles += 1
        if loss < self.best_loss:
            self.best_loss, self._best_cycle = loss, self._cycles
        return self._best_cycle == self._cycles

    @property
    def finished(self) -> bool:
        waited = (self._cycles - self._best_cycle) * self._hop_epochs
        return waited >= self._patience or self.epochs >= self._max_epochs
