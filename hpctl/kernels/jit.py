"""Compiling kernels, and running them on threads.

Kernels release the GIL and run on a plain pool, not on OpenMP: its idle threads spin, which slows
the working rank wherever ranks share cores. Each output element is computed by one thread in one
order, so the thread count never changes a result.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numba

Item = TypeVar("Item")

# numba notices a stale cache only in a kernel's own file, and kernels take code from this one.
_SIMD_VERSION = zlib.crc32(Path(__file__).with_name("simd.py").read_bytes())

_threads = 1
_pool = ThreadPoolExecutor(1)


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and cache the code on disk where a folder can be written."""
    function.__qualname__ += f"_{_SIMD_VERSION:x}"
    kernel = numba.njit(nogil=True, error_model="numpy", fastmath={"contract"})(function)
    with suppress(RuntimeError):  # raised for a read-only install with a read-only home
        kernel.enable_caching()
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
