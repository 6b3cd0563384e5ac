"""Timing contenders fairly."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import TypeVar

import torch

Name = TypeVar("Name")
Work = Callable[[], float]  # does some work, and returns how many items that was
_CPU = torch.device("cpu")


def now(device: torch.device = _CPU) -> float:
    """The time, once the device has done all that it was given."""
    if device.type != "cpu":
        getattr(torch, device.type).synchronize()
    return time.perf_counter()


def rates(
    contenders: Mapping[Name, Work], rounds: int, device: torch.device = _CPU
) -> dict[Name, float]:
    """Each contender's median items a second.

    They take turns, so that a slow spell of the machine falls on all. The first round warms up.
    """
    measured: dict[Name, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, work in contenders.items():
            start = now(device)
            items = work()
            measured[name].append(items / (now(device) - start))
    return {name: median(values[1:]) for name, values in measured.items()}
