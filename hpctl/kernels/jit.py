"""Compiling kernels, and running them on threads.

Kernels release the GIL and run on a plain pool, not on OpenMP: its idle threads spin, which slows
the working rank wherever ranks share cores. Each output element is computed by one thread in one
order, so the thread count never changes a result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba

from hpctl.kernels.cache import KernelCache

Item = TypeVar("Item")

_threads = 1
_pool = ThreadPoolExecutor(1)


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and cache the code on disk where a folder can be written."""
    kernel = numba.njit(nogil=True, error_model="numpy", fastmath={"contract"})(function)
    kernel._cache = KernelCache(function)
    return kernel  # type: ignore[no-any-return]


def set_kernel_threads(threads: int) -> None:
    global _threads, _pool
    if threads != _threads:
        _pool.shutdown()
        _threads, _pool = threads, ThreadPoolExecutor(max(1, threads - 1), "hpctl-kernel")


def share_out(work: Callable[[Item], object], items: Iterable[Item]) -> None:
    """Call ``work`` on every item. Each thread, this one included, takes the next when free."""
    waiting = list(items)
    queue = iter(waiting)

    def drain() -> None:
        for item in queue:
            work(item)

    others = [_pool.submit(drain) for _ in range(min(_threads, len(waiting)) - 1)]
    drain()
    for other in others:
        # A thread that has not woken yet has nothing left to do.
        if not other.cancel():
            other.result()


def share_range(work: Callable[[int, int], object], count: int, least: int) -> None:
    """Call ``work(start, stop)`` on pieces of ``range(count)``, of about ``least`` or more."""
    pieces = 1 if _threads == 1 else max(1, min(4 * _threads, count // least))
    share_out(lambda k: work(count * k // pieces, count * (k + 1) // pieces), range(pieces))
