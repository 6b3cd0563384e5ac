"""Saving a figure as SVG and PDF, with the same bytes each time."""

from __future__ import annotations

import warnings
from pathlib import Path

from hpctl.report.blocks import Figure
from hpctl.report.style import FONTS, SETTINGS, WIDTH
from hpctl.storage import atomic

_UNDATED = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}


def figure_files(folder: Path, figure: Figure) -> list[Path]:
    return [folder / f"{figure.name}.{kind}" for kind in _UNDATED]


def save_figure(folder: Path, figure: Figure) -> str:
    """Returns the SVG. The caller's own matplotlib settings neither matter nor change."""
    from matplotlib import font_manager, style
    from matplotlib.figure import Figure as Canvas

    installed = font_manager.get_font_names()
    fonts = [*(name for name in FONTS if name in installed), "sans-serif"]
    paths = figure_files(folder, figure)
    with style.context(["default", SETTINGS, {"font.family": fonts}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas = Canvas((WIDTH, figure.height), layout="constrained")
        figure.draw(canvas)
        for path, (kind, metadata) in zip(paths, _UNDATED.items(), strict=True):
            with atomic(path) as partial:
                canvas.savefig(partial, format=kind, metadata=metadata)
            canvas.set_layout_engine(None)  # laying out is the slow part, so it is done once
    return paths[0].read_text(encoding="utf-8")
