"""One label for every spelling of a code."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Literal

from hpctl.corpus.formats.columns import MAX_TITLE_ROWS
from hpctl.corpus.table import column_key, read_rows
from hpctl.errors import UserError

_Kind = Literal["topography", "histology", "behavior", "histology/behavior", "other"]

# These match a cell after `_compact`.
_TOPOGRAPHY = re.compile(r"c-?([0-9]{2})(?:[.,]?([0-9]))?")
_BARE_TOPOGRAPHY = re.compile(r"([0-9]{2})[.,]?([0-9])")
_MORPHOLOGY = re.compile(r"(m-?)?([89][0-9]{3})(?:(/?)([0-9])(?:/?[0-9])?)?")
_GROUPED_HISTOLOGY = re.compile(r"([89])[,.' ]([0-9]{3})")
# 1.000 and 1,000 may be a thousand.
_WHOLE_NUMBER = re.compile(r"(?![1-9][0-9]{0,2}[.,]000$)(-?[0-9]+)[.,]0+")
_SCIENTIFIC = re.compile(r"[0-9][.,][0-9]{1,20}e\+[0-9]{1,2}")
# What R, pandas, databases and spreadsheets write for an empty cell.
_MISSING = {"na", "<na>", "#n/a", "nan", "null", "\\n"}
_INVISIBLE = re.compile(r"[\u00ad\u200b-\u200f\u2060\ufeff]")
_DASH = re.compile(r"[\u2010-\u2015\u2212]")
_CODE_HEADERS = ("code", "codes", "label", "labels", "value", "values")


@lru_cache(256)
def _kind(task: str) -> _Kind:
    """What a task's name says it is. That matters only where a cell's shape leaves doubt."""
    key = column_key(task)
    if re.search("behav|^beh", key):
        return "histology/behavior" if re.search("hist|morph", key) else "behavior"
    if "grad" not in key and re.search("hist(?!ory)|morph", key):
        return "histology"
    return "topography" if re.search("site$|sitecode|topo", key) else "other"


def _compact(cell: str) -> str:
    """A cell without case, without spaces unless between digits, and without a needless ``.0``."""
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", cell)).casefold()
    text = re.sub(r"(?<![0-9]) | (?![0-9])", "", " ".join(_DASH.sub("-", text).split()))
    if _SCIENTIFIC.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        return str(int(number)) if number == int(number) else text
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def _topography(text: str, kind: _Kind) -> str:
    match = _TOPOGRAPHY.fullmatch(text)
    if not match and kind == "topography":
        match = _BARE_TOPOGRAPHY.fullmatch(text)
    return "C" + ".".join(filter(None, match.groups())) if match else ""


def _morphology(text: str, kind: _Kind) -> tuple[str, str]:
    """The histology and the behavior in a cell, each empty if it is not there."""
    is_named = kind not in ("topography", "other")
    if is_named and (grouped := _GROUPED_HISTOLOGY.fullmatch(text)):
        return grouped[1] + grouped[2], ""
    match = _MORPHOLOGY.fullmatch(text)
    # Five bare digits could be any number.
    if not match or (match[4] and not (match[1] or match[3] or is_named)):
        return "", ""
    return match[2], match[4] or ""


def canonical_label(task: str, cell: str) -> str:
    """The label that every spelling of this code shares; empty if the cell says it is unknown.

    Leading zeros and decimals are kept, since ``01`` and ``1``, or ``1.1`` and ``1.10``, are
    different codes in some lists.

    >>> [canonical_label("subsite", cell) for cell in ("C50.9", "c509", "C50")]
    ['C50.9', 'C50.9', 'C50']
    >>> canonical_label("histology", "8140/3"), canonical_label("behavior", "8140/3")
    ('8140', '3')
    """
    text, kind = _compact(cell), _kind(task)
    if kind == "topography" and re.fullmatch(r"[0-9]{2}[.,]0", cell.strip()):
        text += "0"  # here the .0 is a subsite
    if text in _MISSING:
        return ""
    histology, behavior = _morphology(text, kind)
    if kind == "behavior":
        return behavior if histology else re.sub(r"^/(?=[0-9]$)", "", text)
    if kind == "histology/behavior" and behavior:
        return f"{histology}/{behavior}"
    return histology or _topography(text, kind) or text


def spelling(task: str, cell: str) -> str:
    """The part of the cell that is this task's label, as the registry wrote it.

    >>> spelling("histology", "M-8140/3"), spelling("subsite", "c509")
    ('M-8140', 'c509')
    """
    label, kind = canonical_label(task, cell), _kind(task)
    histology, behavior = _morphology(_compact(cell), kind)
    if not label or (behavior and kind == "behavior"):
        return label
    if behavior and label == histology:
        before, found, _ = cell.partition(histology)
        return before.lstrip() + found if found else label
    return cell.strip()


def behavior_of(histology_cell: str) -> str:
    """``3`` for ``8140/3`` or ``M-81403``; empty if the cell has no behavior."""
    return _morphology(_compact(histology_cell), "histology")[1]


def site_of(subsite_cell: str) -> str:
    """``C50`` for any spelling of ``C50.9``; empty if the cell is no topography code."""
    return _topography(_compact(subsite_cell), "topography")[:3]


_SHAPES: dict[_Kind, re.Pattern[str]] = {
    "topography": re.compile(r"C[0-9]{2}(\.[0-9])?"),
    "histology": re.compile(r"[89][0-9]{3}"),
    "behavior": re.compile(r"[0-9]"),
    "histology/behavior": re.compile(r"[89][0-9]{3}/[0-9]"),
}


def _labels(rows: list[list[str]], place: int, task: str) -> list[str]:
    labels = (canonical_label(task, row[place]) for row in rows if place < len(row))
    return list(filter(None, labels))


def _listed_codes(rows: list[list[str]], task: str) -> list[str]:
    """The task's column: by the shape of its codes, or else by its header, or else the first."""
    opening = rows[:MAX_TITLE_ROWS]
    headers = [
        (number, place)
        for name in (column_key(task), *_CODE_HEADERS)
        for number, row in enumerate(opening)
        for place, cell in enumerate(row)
        # Further down, the same word is a description.
        if column_key(cell) == name and not any(re.search("[0-9]", other) for other in row[:place])
    ]
    if shape := _SHAPES.get(_kind(task)):
        for place in [*(place for _, place in headers), *range(max(map(len, opening)))]:
            sample = _labels(opening, place, task)
            if 2 * sum(bool(shape.fullmatch(label)) for label in sample) >= len(sample) > 0:
                labels = _labels(rows, place, task)
                first = next(at for at, label in enumerate(labels) if shape.fullmatch(label))
                return labels[first:]
    number, place = headers[0] if headers else (-1, 0)
    return _labels(rows[number + 1 :], place, task)


def read_code_list(path: Path, task: str) -> frozenset[str]:
    """The canonical labels in a list with or without a header and descriptions.

    A list of subsites also gives their sites, except to a task that is called a subsite.
    """
    rows = [row for _, row in read_rows(path)]
    codes = set(_listed_codes(rows, task) if rows else ())
    if not codes:
        raise UserError(f"{path} lists no codes for '{task}'. Put one at the start of each line.")
    if "subsite" not in column_key(task):
        codes |= {code[:3] for code in codes if _SHAPES["topography"].fullmatch(code)}
    return frozenset(codes)
