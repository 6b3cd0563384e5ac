"""The forward kernel: project each distinct token once, then find each filter's best window.

A convolution over embeddings is ``sum_j W[j] @ E[token[t + j]]``. With the products tabled per
distinct token, a window is a sum of a few table rows. Work goes by tiles of one width and one
vector register of filters, so that a tile's table is still in cache when it is scanned.

A BLAS would write the whole table to memory, and its rounding would depend on the batch and the
thread count.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from hpctl.kernels.jit import jit
from hpctl.kernels.simd import FLOATS, INTEGERS, LANES, Emitter, aligned, block_rows, multiply_block


@intrinsic(prefer_literal=True)
def _scan(
    _: Any, table: Any, slots: Any, start: Any, stop: Any, best: Any, winner: Any, width: Any
) -> Any:
    """Per lane, the largest ``sum_j table[slots[t + j], j]`` for t in [start, stop), and its t."""
    tap_count = width.literal_value

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = Emitter(context, builder, signature, arguments)
        table, slots, start, stop, best, winner, _ = code.arguments
        top = code.variable(FLOATS([-np.inf] * LANES))
        place = code.variable(INTEGERS([-1] * LANES))
        with cgutils.for_range(builder, stop, start=start) as loop:
            window = None
            for j in range(tap_count):
                slot = builder.zext(builder.load(code.at(slots, loop.index, 1, j)), start.type)
                term = code.load(code.at(table, slot, tap_count * LANES, j * LANES))
                window = term if window is None else builder.fadd(window, term)
            better = builder.fcmp_ordered(">", window, builder.load(top))
            here = code.splat(builder.trunc(loop.index, ir.IntType(32)))
            builder.store(builder.select(better, window, builder.load(top)), top)
            builder.store(builder.select(better, here, builder.load(place)), place)
        code.store(builder.load(top), best)
        code.store(builder.load(place), winner)

    return types.void(table, slots, start, stop, best, winner, width), emit


def spare_rows(widths: tuple[int, ...]) -> int:
    """How many rows the last block of a projection may read beyond the last distinct token."""
    return max(map(block_rows, widths))


@cache
def tile_kernel(width: int) -> Callable[..., None]:
    """The kernel that fills LANES columns of ``best`` and ``winners`` for filters of this width."""
    rows = block_rows(width)

    def best_windows(
        vectors: NDArray[np.float32],  # [distinct + spare, dim]
        distinct: int,
        filters: NDArray[np.float32],  # [up to LANES, taps, dim]
        first_tap: int,
        slots: NDArray[np.int32],  # each token's row of vectors, with zero rows between reports
        bounds: NDArray[np.int64],  # [reports, 2] into slots
        best: NDArray[np.float32],  # [reports, columns]
        winners: NDArray[np.int32],  # [reports, columns]: where in slots each best window starts
        column: int,
    ) -> None:
        count, _, dim = filters.shape
        taps = aligned(dim * width * LANES)
        if count < LANES:
            taps[:] = 0
        for j in range(width):
            for d in range(dim):
                for lane in range(count):
                    taps[np.uint64((d * width + j) * LANES + lane)] = filters[
                        lane, first_tap + j, d
                    ]
        table = aligned((distinct + rows) * width * LANES)
        for first in range(0, distinct, rows):
            multiply_block(vectors, first, dim, taps, table, width)
        top, place = np.empty(LANES, np.float32), np.empty(LANES, np.int32)
        before = (width - 1) // 2
        for report in range(len(bounds)):
            start, stop = bounds[report, 0] - before, bounds[report, 1] - before
            _scan(table, slots, start, stop, top, place, width)
            for lane in range(count):
                best[report, column + lane] = top[lane]
                winners[report, column + lane] = place[lane]

    # A name of its own gives each width a cache file and symbols of its own.
    best_windows.__qualname__ = f"best_windows_{width}"
    return jit(best_windows)
