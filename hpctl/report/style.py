"""How figures look. An arm has one colour and one marker everywhere."""

from __future__ import annotations

import unicodedata
from typing import Any, NamedTuple

from hpctl.config.arms import name_by_file

INK, MUTED, RULE = "#1c2430", "#5b6675", "#e2e6eb"
# For what is not an arm, from dark to light.
NEUTRALS = ("#3d4f66", "#8496ad", "#bcc7d5", "#e6eaf0")
WIDTH = 7.2  # inches: two columns of a journal
_LONGEST = 30  # name on an axis
# Those that are installed are used, each for the characters that the ones before it lack.
FONTS = ("Arial", "Liberation Sans", "DejaVu Sans", "Noto Sans CJK JP", "Arial Unicode MS")

SETTINGS: dict[str, Any] = {
    "font.size": 8.5,
    "text.color": INK,
    "text.parse_math": False,  # a user's name may hold dollar signs
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1,
    "axes.labelcolor": INK,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.3,
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "legend.columnspacing": 1.4,
    "legend.handletextpad": 0.5,
    **{f"{axis}tick.color": MUTED for axis in "xy"},
    **{f"{axis}tick.labelcolor": INK for axis in "xy"},
    **{f"{axis}tick.major.size": 2.5 for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
    "figure.constrained_layout.w_pad": 0.06,
    "figure.constrained_layout.wspace": 0.04,
    "figure.constrained_layout.hspace": 0.06,
    "pdf.fonttype": 42,  # journals refuse Type 3
    "svg.fonttype": "none",  # text stays text, and the viewer finds a font for any script
    "svg.hashsalt": "hpctl",
}


class Look(NamedTuple):
    colour: str
    marker: str


# From the palettes of Okabe and Ito, and of Paul Tol. Cyclic arms are blue, and acyclic orange.
_LOOKS = {
    "single": Look("#8a8a8a", "o"),
    "drop-embeddings": Look("#cc79a7", "P"),
    "acyclic-corpus": Look("#e69f00", "v"),
    "acyclic-public": Look("#d55e00", "^"),
    "acyclic-fixed": Look("#882255", "<"),
    "cyclic-corpus": Look("#56b4e9", "s"),
    "cyclic-public": Look("#0072b2", "D"),
    "cyclic-fixed": Look("#332288", "d"),
    "fedavg": Look("#009e73", "p"),
    "private-ring": Look("#44aa99", "h"),
    "private-sum": Look("#117733", "H"),
    "centralized": Look("#000000", "X"),
    "tfidf-svm": Look("#999933", ">"),
    "dictionary": Look("#ddcc77", "h"),
    "svm": Look("#999933", ">"),
    "feature-crf": Look("#aa4499", "*"),
    "bilstm": Look("#44aa99", "H"),
    "no-transfer": Look("#8a8a8a", "o"),
    # Steps of viridis, darker as more layers are copied.
    "transfer-embedding": Look("#b5de2b", "<"),
    "transfer-characters": Look("#90d743", ">"),
    "transfer-fc1": Look("#5ec962", "v"),
    "transfer-bilstm": Look("#21918c", "^"),
    "transfer-convolution": Look("#21918c", "^"),
    "transfer-fc2": Look("#3b528b", "s"),
    "transfer-crf": Look("#440154", "D"),
    "transfer-heads": Look("#440154", "D"),
}
_LOOKS |= {name_by_file(arm): each for arm, each in _LOOKS.items()}
COLOURS = {arm: each.colour for arm, each in _LOOKS.items()}


def look(arm: str) -> Look:
    return _LOOKS.get(arm, Look(NEUTRALS[0], "o"))


def _breadth(text: str) -> float:
    """Roughly, in small Latin letters."""
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else 1 + 0.6 * c.isupper() for c in text
    )


def label(name: str) -> str:
    """A user's name for something, fit for an axis: printable, and cut in the middle if long."""
    name = "".join(" " if unicodedata.category(c) in ("Cc", "Cn", "Cs") else c for c in name)
    cuts = (f"{name[:kept]}…{name[-kept:]}" for kept in range(_LONGEST // 2, 0, -1))
    return next(each for each in (name, *cuts) if _breadth(each) <= _LONGEST)
