"""What a page is made of, as plain data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

MINUS, DASH = "\N{MINUS SIGN}", "\N{EN DASH}"


def decimal(value: float, signed: bool = False) -> str:
    return f"{value:{'+' * signed}.3f}".replace("-", MINUS) if round(value, 3) else "0.000"


class Estimate(NamedTuple):
    """A score or a difference, with its 95% interval."""

    value: float
    low: float
    high: float
    signed: bool = False

    @property
    def point(self) -> str:
        return decimal(self.value, self.signed)

    @property
    def interval(self) -> str:
        return f"{decimal(self.low, self.signed)} to {decimal(self.high, self.signed)}"

    @property
    def direction(self) -> int:
        """Of a difference: 1 or -1 if the interval leaves out zero, and else 0."""
        return (self.low > 0) - (self.high < 0) if self.signed else 0

    def __str__(self) -> str:
        return f"{self.point} ({self.interval})"


Cell = str | int | float | Estimate | None


def cell_text(cell: Cell) -> str:
    if isinstance(cell, float):
        return decimal(cell)
    return DASH if cell is None else f"{cell:,}" if isinstance(cell, int) else str(cell)


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    name: str = ""  # of its files. Without one it is not saved
    note: str = ""
    folded: bool = False  # shown on a click

    def is_numeric(self, column: int) -> bool:
        return any(not isinstance(row[column], str | None) for row in self.rows)


@dataclass(frozen=True)
class Figure:
    name: str  # of its files
    title: str
    note: str
    height: float  # in inches
    draw: Callable[[Canvas], None]


@dataclass(frozen=True)
class Listing:
    """Text that keeps its layout, shown on a click."""

    title: str
    text: str


# A string is a paragraph, in which `backticks` mark code.
Block = str | Table | Figure | Listing


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    title: str
    headline: str
    note: str  # what a reader must know first
    sections: Sequence[Section]  # one with no title continues the headline
