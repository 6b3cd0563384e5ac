"""What a data-parallel step costs, on P ranks with a whole batch of B reports and b = B / P each.

    rows(B)  = words * (1 - exp(-scale * B ** power))          embedding rows with a gradient
    bytes(B) = other_bytes + words / 8 + row_bytes * rows(B)
    work(b)  = fixed + per_report * b + per_row * rows(b)      scaled so that work(128) = 1
    step     = launch + kernel * work(b) * (1 + imbalance * sqrt(2 ln P))
               + 4 * latency * log2(P) + 2 * (P - 1) / P * bytes(B) / bandwidth

The root is how late the slowest of P ranks is. Then come two allreduces: row marks, and values.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls


@dataclass(frozen=True)
class Traffic:
    words: int
    row_bytes: int
    other_bytes: int
    scale: float
    power: float

    @classmethod
    def fit(
        cls, words: int, row_bytes: int, other_bytes: int, rows: Mapping[int, float]
    ) -> Traffic:
        """``rows`` are those that were touched, by batch size."""
        untouched = np.maximum(1 - np.array(list(rows.values())) / words, 0.5 / words)
        power, offset = np.polyfit(np.log(list(rows)), np.log(-np.log(untouched)), 1)
        return cls(words, row_bytes, other_bytes, math.exp(offset), float(power))

    def rows(self, batch: float) -> float:
        return -self.words * math.expm1(-self.scale * batch**self.power)

    def bytes(self, batch: float) -> float:
        return self.other_bytes + self.words / 8 + self.row_bytes * self.rows(batch)


@dataclass(frozen=True)
class Machine:
    kernel_ms: float  # one rank's step of 128 reports, less launch_ms
    launch_ms: float = 0  # the part of a step that no batch size changes
    imbalance: float = 0  # the standard deviation of a rank's step, as a share of it
    latency_us: float = 0  # of one message
    bandwidth_gb_s: float = math.inf  # that a rank sends at, within an allreduce


@dataclass(frozen=True)
class CostModel:
    traffic: Traffic
    fixed_ms: float
    per_report_ms: float
    per_row_ms: float

    @classmethod
    def fit(cls, traffic: Traffic, step_ms: Mapping[int, float]) -> CostModel:
        """``step_ms`` is one rank's, by batch size. Relative errors are what is made small."""
        terms = [np.array([1, size, traffic.rows(size)]) / ms for size, ms in step_ms.items()]
        return cls(traffic, *nnls(terms, np.ones(len(terms)))[0].tolist())

    def alone_ms(self, batch: float) -> float:
        """On the rank that was measured."""
        return (
            self.fixed_ms + self.per_report_ms * batch + self.per_row_ms * self.traffic.rows(batch)
        )

    def _sent(self, ranks: int, batch: int) -> float:
        return 2 * (ranks - 1) / ranks * self.traffic.bytes(batch)

    def step_ms(self, machine: Machine, ranks: int, batch: int) -> float:
        work = machine.kernel_ms * self.alone_ms(batch / ranks) / self.alone_ms(128)
        return (
            machine.launch_ms
            + work * (1 + machine.imbalance * _lateness(ranks))
            + 4 * machine.latency_us / 1000 * math.log2(ranks)
            + self._sent(ranks, batch) / machine.bandwidth_gb_s / 1e6
        )

    def fit_machine(self, steps: Sequence[tuple[int, int, float]]) -> Machine:
        """The machine that was measured, from steps on several ranks: ranks, batch and ms."""
        terms, extra = [], []
        for ranks, batch, ms in steps:
            alone = self.alone_ms(batch / ranks)
            terms.append([alone * _lateness(ranks) / ms, self._sent(ranks, batch) / 1e6 / ms])
            extra.append(1 - alone / ms)
        imbalance, ms_a_mb = nnls(terms, extra)[0].tolist()
        bandwidth = 1 / ms_a_mb if ms_a_mb else math.inf
        return Machine(self.alone_ms(128), imbalance=imbalance, bandwidth_gb_s=bandwidth)


def _lateness(ranks: int) -> float:
    return math.sqrt(2 * math.log(ranks))
