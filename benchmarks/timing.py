"""Timing contenders fairly, and naming the hardware."""

from __future__ import annotations

import json
import os
import platform
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median

import torch


def rates(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each contender's median items a second. A call does some work and returns its items.

    They take turns, so that a slow spell of the machine falls on all. The first round warms up.
    """
    measured: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, work in contenders.items():
            start = time.perf_counter()
            items = work()
            measured[name].append(items / (time.perf_counter() - start))
    return {name: median(values[1:]) for name, values in measured.items()}


def print_figures(figures: Mapping[str, object]) -> None:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    names = dict(re.findall(r"^(model name|cpu family)\s*: (.*)", text, re.MULTILINE))
    hardware = {"processor": names or platform.processor(), "cores": os.cpu_count()}
    print(json.dumps({**hardware, "torch": torch.__version__, **figures}, indent=1))
