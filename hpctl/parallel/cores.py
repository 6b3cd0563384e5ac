"""How many cores the allocation gives this process."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def own_cores() -> list[int]:
    """Those that this process is bound to."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _count(variable: str) -> float:
    # OMP_NUM_THREADS may list a count for each level of nesting.
    first = os.environ.get(variable, "").split(",")[0].strip()
    return int(first) if first.isdecimal() and int(first) else math.inf


def _quotas(root: Path) -> Iterator[float]:
    """In cores, of this process's control groups and those above them."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            with suppress(OSError, ValueError):  # no such file, or "max"
                words = " ".join((folder / name).read_text() for name in names).split()
                quota, period = map(int, words)
                if quota > 0:
                    yield quota / period


def node_limit(root: Path = Path("/")) -> float:
    """The cores that this node's ranks may keep busy between them, whatever they are bound to."""
    limit = _count("SLURM_CPUS_ON_NODE")
    with suppress(OSError):
        return min([limit, *_quotas(root)])
    return limit


def rank_limit() -> float:
    return min(_count("SLURM_CPUS_PER_TASK"), _count("OMP_NUM_THREADS"))
