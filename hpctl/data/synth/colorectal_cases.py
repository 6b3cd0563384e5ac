"""What is true of a colorectal cancer, before any hospital puts it in words."""

from __future__ import annotations

from dataclasses import dataclass

from hpctl.data.synth.dice import Dice, Urn

_PREFIXES = Urn(("p", "yp", "rp", "a"), (76, 18, 5, 1))
_T = Urn(("T1", "T2", "T3", "T4a", "T4b"), (10, 20, 48, 14, 8))
_M = Urn(("MX", "M0", "M1a", "M1b", "M1c"), (40, 42, 10, 5, 3))
_GRADES = Urn((1, 2, 3), (18, 60, 22))
# The least number of positive nodes for each category, by the AJCC's 8th edition.
_N = ((7, "N2b"), (4, "N2a"), (2, "N1b"), (1, "N1a"), (0, "N0"))
HISTOLOGIES = Urn(
    (
        "adenocarcinoma",
        "mucinous adenocarcinoma",
        "signet ring cell carcinoma",
        "medullary carcinoma",
        "serrated adenocarcinoma",
        "micropapillary adenocarcinoma",
        "adenosquamous carcinoma",
        "neuroendocrine carcinoma",
        "squamous cell carcinoma",
        "spindle cell carcinoma",
    ),
    (54, 15, 7, 5, 4, 4, 3, 4, 3, 1),
)


@dataclass(frozen=True)
class ColorectalCase:
    prefix: str
    t: str
    n: str
    m: str
    examined: int
    positive: int
    size_mm: int
    histology: str
    grade: int


def draw_colorectal_case(dice: Dice) -> ColorectalCase:
    t = _T.draw(dice)
    depth = int(t[1])
    examined = dice.between(3, 20) + dice.between(0, 22)
    spread = dice.chance(0.16 * depth)
    positive = min(examined, 1 + int(12 * dice.uniform() ** 2.5)) if spread else 0
    return ColorectalCase(
        prefix=_PREFIXES.draw(dice),
        t=t,
        n=next(category for least, category in _N if positive >= least),
        m=_M.draw(dice),
        examined=examined,
        positive=positive,
        size_mm=dice.between(6 * depth, 15 + 20 * depth),
        histology=HISTOLOGIES.draw(dice),
        grade=_GRADES.draw(dice),
    )
