"""One spelling for each value of a variable."""

from __future__ import annotations

import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial

from hpctl.errors import UserError, did_you_mean
from hpctl.variables.counts import read_count

VARIABLES = ("SC", "T", "N", "M", "NE", "PN", "TS", "H", "G")
CATEGORIES = ("T", "N", "M")

_PREFIXES = ("p", "yp", "rp", "a", "c", "yc", "rc", "y", "r")
_OCR_DIGITS = str.maketrans("oli", "011")
_CODES = {
    letter: re.compile(
        rf"(?:(?:[yram]{{0,2}}[pc]?\s?){letter.lower()}[\s:=.)-]{{0,4}})?"
        rf"(?:(?P<whole>{whole})|(?P<digit>[{digits}oli])"
        r"(?:\s?(?P<sub>mi(?=c?\b|[nm])|[a-d][12l]?))?)"
        # The next category may follow without a space, as in T3N1M0.
        r"(?=[^a-z0-9]|$|c\b|sn|[pc]?[nm][0-3xoli])"
    )
    for letter, whole, digits in (("T", "x|is|a", "0-4"), ("N", "x", "0-3"), ("M", "x", "01"))
}
_NONE_POSITIVE = re.compile(r"\b(?:no|none|nil|neg|negative|benign|free|without|uninvolved)\b")
_LENGTH = re.compile(
    r"(?<![\d.,])(\d{1,4}(?:[.,]\d{1,3})?|\.\d{1,3})(?![.,]?\d)[\s-]{0,3}(cm|mm|centim|millim)?"
)
_GRADE_NUMBER = r"(iv|i{1,3}|[1-4x])(?![a-z0-9])"
_NUMBERED_GRADE = re.compile(
    rf"(?:^|\bg|\bgrade|\bgr\b)[\s:.(-]{{0,3}}{_GRADE_NUMBER}"
    rf"(?:\s?(?:-|to)\s?g?{_GRADE_NUMBER})?"
)
_ROMAN = {"i": "1", "ii": "2", "iii": "3", "iv": "4"}
# Highest first: a tumour that is "moderately to poorly differentiated" takes the higher grade.
_GRADE_WORDS = tuple(
    (re.compile(rf"\b(?:{words})"), grade)
    for words, grade in (
        (r"undiff|anaplastic", "G4"),
        (r"poor", "G3"),
        (r"mod(?:erate|\b)|intermediate", "G2"),
        (r"well", "G1"),
        (r"high", "high"),
        (r"low", "low"),
    )
)
_SHORT_FORMS = {"adenoca": "adenocarcinoma", "ca": "carcinoma", "nos": ""}


def read_value(variable: str, text: str) -> str | None:
    """The value that a span's text or a recorded cell states; None if it states none.

    A size is in millimetres, and is taken to be so where it has no unit.

    >>> read_value("T", "pTlb"), read_value("NE", "seventeen"), read_value("TS", "2,5 x 4 cm")
    ('T1b', '17', '40')
    """
    if variable not in _READERS:
        raise UserError(
            f"'{variable}' is not a variable.{did_you_mean(variable.upper(), VARIABLES)}"
            f" The variables are {', '.join(VARIABLES)}."
        )
    return _READERS[variable](text.strip().lower())


def main_category(value: str) -> str:
    """T3 for T3a. Tis, Ta, TX and the values of other variables are their own main category."""
    return value[:2] if re.match(r"[TNM][0-4]", value) else value


def _prefix(text: str) -> str | None:
    letters = re.sub(r"[\s()]", "", text)
    return letters if letters in _PREFIXES else None


def _category(letter: str, text: str) -> str | None:
    code = _CODES[letter].match(text.lstrip("(["))
    if not code:
        return None
    if code["whole"]:
        return letter + code["whole"].replace("x", "X")
    return letter + code["digit"].translate(_OCR_DIGITS) + (code["sub"] or "").replace("l", "1")


def _examined(text: str) -> str | None:
    count = read_count(text.rpartition("/")[2])
    return None if count is None else str(count)


def _positive(text: str) -> str | None:
    count = read_count(text.partition("/")[0])
    if count is None:
        return "0" if _NONE_POSITIVE.search(text) else None
    return str(count)


def _size(text: str) -> str | None:
    lengths = []
    scale = 1
    # From the right, since a unit also serves the dimensions before it.
    for number, unit in reversed(_LENGTH.findall(text)):
        if unit:
            scale = 10 if unit.startswith("c") else 1
        lengths.append(Decimal(number.replace(",", ".")) * scale)
    return f"{max(lengths).normalize():f}" if lengths else None


def _histology(text: str) -> str | None:
    words = (_SHORT_FORMS.get(word, word) for word in re.findall(r"[^\W_]+", text))
    return " ".join(filter(None, words)) or None


def _grade(text: str) -> str | None:
    if numbered := _NUMBERED_GRADE.search(text):
        return "G" + max(_ROMAN.get(number, number) for number in numbered.groups("")).upper()
    return next((grade for words, grade in _GRADE_WORDS if words.search(text)), None)


_READERS: dict[str, Callable[[str], str | None]] = {
    "SC": _prefix,
    **{letter: partial(_category, letter) for letter in CATEGORIES},
    "NE": _examined,
    "PN": _positive,
    "TS": _size,
    "H": _histology,
    "G": _grade,
}
