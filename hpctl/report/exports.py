"""Saving a table as CSV and LaTeX."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from hpctl.report.blocks import DASH, MINUS, Cell, Estimate, Table, cell_text
from hpctl.storage import write_csv, write_text

_LATEX = str.maketrans(
    {
        **dict.fromkeys(map(chr, [*range(32), 127]), " "),
        **{mark: f"\\{mark}" for mark in "&%$#_{}"},
        **{mark: f"{{{mark}}}" for mark in "[]*"},  # after \\ these would be its options
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        MINUS: "$-$",
        DASH: "--",
    }
)


def table_files(folder: Path, table: Table) -> list[Path]:
    return [folder / f"{table.name}.{kind}" for kind in ("csv", "tex") if table.name]


def _spread_out(table: Table) -> tuple[list[str], list[list[object]]]:
    """With each interval's ends in columns of their own, and numbers as numbers."""
    header: list[str] = []
    rows: list[list[object]] = [[] for _ in table.rows]
    for name, *cells in zip(table.header, *table.rows, strict=True):
        ends = ["low", "high"] * any(isinstance(cell, Estimate) for cell in cells)
        header += [name, *(f"{name} {end}" for end in ends)]
        for row, cell in zip(rows, cells, strict=True):
            parts = cell[:3] if isinstance(cell, Estimate) else [cell, *[None] * len(ends)]
            row += [round(part, 6) if isinstance(part, float) else part for part in parts]
    return header, rows


def _latex_cell(cell: Cell) -> str:
    if not isinstance(cell, Estimate):
        return cell_text(cell).translate(_LATEX)
    point, interval = (part.translate(_LATEX) for part in (cell.point, cell.interval))
    point = rf"\textbf{{{point}}}" if cell.direction else point
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{point}\\\tiny {interval}\end{{tabular}}"


def _latex(table: Table) -> str:
    def line(cells: Iterable[Cell]) -> str:
        return " & ".join(map(_latex_cell, cells)) + r" \\"

    columns = "".join("lr"[table.is_numeric(k)] for k in range(len(table.header)))
    caption = f"{table.title}. {table.note}".strip().translate(_LATEX)
    lines = [
        r"% Needs \usepackage{booktabs,adjustbox}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption}}}",
        rf"\label{{tab:{table.name}}}",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        line(table.header),
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{adjustbox}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def save_table(folder: Path, table: Table) -> None:
    spreadsheet, typeset = table_files(folder, table)
    write_csv(spreadsheet, *_spread_out(table))
    write_text(typeset, _latex(table))
