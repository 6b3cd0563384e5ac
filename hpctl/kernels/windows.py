"""The forward kernel: project each distinct token once, then find each filter's best window.

A convolution over embeddings is ``sum_j W[j] @ E[token[t + j]]``. With the products tabled per
distinct token, a window is a sum of a few table rows. Work goes by tiles of one width and one
vector register of filters, so that a tile's table is still in cache when it is scanned.

The two inner loops are written as LLVM vector code. A BLAS would write the whole table to memory,
and its rounding would depend on the batch and the thread count. They share this file with their
caller because numba notices a stale cache only in the caller's file.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic
from numpy.typing import NDArray

from hpctl.kernels.jit import jit


def _vector_unit() -> tuple[int, int]:
    """The floats in a vector register, and the number of registers."""
    features = config.CPU_FEATURES
    flags = (codegen.get_host_cpu_features() if features is None else features).split(",")
    if "+avx512f" in flags:
        return 16, 32
    if "+avx" in flags:
        return 8, 16
    return 4, 32 if "+neon" in flags else 16


LANES, _REGISTERS = _vector_unit()
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


def _block_rows(width: int) -> int:
    """How many tokens' sums fit in the registers beside one token's value and the taps."""
    return max(1, min(8, (_REGISTERS - width - 1) // width))


class _Emitter:
    """Shorthand for the LLVM instructions that both loops use. Indices count elements."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.arguments = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else context.cast(builder, value, kind, types.int64)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def at(self, array: Any, index: Any, stride: Any = 1, offset: int = 0) -> Any:
        """The address of ``array[index * stride + offset]``."""
        index, stride, shift = (
            ir.IntType(64)(term) if isinstance(term, int) else term
            for term in (index, stride, offset)
        )
        return self.builder.gep(array, [self.builder.add(self.builder.mul(index, stride), shift)])

    def load(self, address: Any) -> Any:
        pointer = self.builder.bitcast(address, _FLOATS.as_pointer())
        return self.builder.load(pointer, align=4)

    def store(self, vector: Any, address: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(address, vector.type.as_pointer()), align=4)

    def splat(self, scalar: Any) -> Any:
        blank = ir.VectorType(scalar.type, LANES)(ir.Undefined)
        first = self.builder.insert_element(blank, scalar, ir.IntType(32)(0))
        return self.builder.shuffle_vector(first, blank, _INTEGERS(None))

    def multiply_add(self, left: Any, right: Any, total: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
        name = f"llvm.fmuladd.v{LANES}f32"
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, [left, right, total])

    def variable(self, initial: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, initial)


@intrinsic(prefer_literal=True)
def _project_block(
    _: Any, vectors: Any, first: Any, dim: Any, taps: Any, table: Any, width: Any
) -> Any:
    """``table[first + r, j] = vectors[first + r] @ taps[:, j]`` for one block of rows r."""
    tap_count = width.literal_value
    rows, row_size = _block_rows(tap_count), tap_count * LANES

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = _Emitter(context, builder, signature, arguments)
        vectors, first, dim, taps, table, _ = code.arguments
        block = code.at(vectors, first, dim)
        sums = [[code.variable(_FLOATS(None)) for _ in range(tap_count)] for _ in range(rows)]
        with cgutils.for_range(builder, dim) as loop:
            weights = [
                code.load(code.at(taps, loop.index, row_size, j * LANES)) for j in range(tap_count)
            ]
            for r in range(rows):
                value = code.splat(builder.load(code.at(code.at(block, r, dim), loop.index)))
                for weight, total in zip(weights, sums[r], strict=True):
                    builder.store(code.multiply_add(value, weight, builder.load(total)), total)
        for r in range(rows):
            for j, total in enumerate(sums[r]):
                place = code.at(table, first, row_size, r * row_size + j * LANES)
                code.store(builder.load(total), place)

    return types.void(vectors, first, dim, taps, table, width), emit


@intrinsic(prefer_literal=True)
def _scan(
    _: Any, table: Any, slots: Any, start: Any, stop: Any, best: Any, winner: Any, width: Any
) -> Any:
    """Per lane, the largest ``sum_j table[slots[t + j], j]`` for t in [start, stop), and its t."""
    tap_count = width.literal_value

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = _Emitter(context, builder, signature, arguments)
        table, slots, start, stop, best, winner, _ = code.arguments
        top = code.variable(_FLOATS([-np.inf] * LANES))
        place = code.variable(_INTEGERS([-1] * LANES))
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


@jit
def _aligned(count: int) -> NDArray[np.float32]:
    """Floats that start a cache line, so that no vector straddles two."""
    room = np.empty(count + 16, np.float32)
    skip = (64 - np.int64(room.ctypes.data) % 64) % 64 // 4
    return room[skip : skip + count]


def spare_rows(widths: tuple[int, ...]) -> int:
    """How many rows the last block of a projection may read beyond the last distinct token."""
    return max(map(_block_rows, widths))


@cache
def tile_kernel(width: int) -> Callable[..., None]:
    """The kernel that fills LANES columns of ``best`` and ``winners`` for filters of this width."""
    rows = _block_rows(width)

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
        taps = _aligned(dim * width * LANES)
        if count < LANES:
            taps[:] = 0
        for j in range(width):
            for d in range(dim):
                for lane in range(count):
                    taps[np.uint64((d * width + j) * LANES + lane)] = filters[
                        lane, first_tap + j, d
                    ]
        table = _aligned((distinct + rows) * width * LANES)
        for first in range(0, distinct, rows):
            _project_block(vectors, first, dim, taps, table, width)
        top, place = np.empty(LANES, np.float32), np.empty(LANES, np.int32)
        before = (width - 1) // 2
        for report in range(len(bounds)):
            start, stop = bounds[report, 0] - before, bounds[report, 1] - before
            _scan(table, slots, start, stop, top, place, width)
            for lane in range(count):
                best[report, column + lane] = top[lane]
                winners[report, column + lane] = place[lane]

    # A name of its own gives each width a cache file of its own, which concurrent jobs cannot mix.
    best_windows.__qualname__ = f"best_windows_{width}"
    return jit(best_windows)
