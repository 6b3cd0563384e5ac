"""Printing tables."""

from __future__ import annotations

from collections.abc import Iterable

from rich import box
from rich import table as rich_table
from rich.console import Console
from rich.text import Text

from hpctl.report.blocks import Table, cell_text


def print_tables(tables: Iterable[Table]) -> None:
    # Wide enough that no figure is ever cut. `Text` keeps users' names from being read as markup.
    console = Console(width=1000)
    for table in tables:
        drawn = rich_table.Table(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
        )
        for name in table.header:
            drawn.add_column(Text(name))
        for row in table.rows:
            drawn.add_row(*(Text(cell_text(cell)) for cell in row))
        console.print(Text(f"\n{table.title}", style="bold"))
        console.print(drawn)
