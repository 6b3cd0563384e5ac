"""Whole numbers in digits or in words."""

from __future__ import annotations

import re

_ONES = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_TEENS = (
    "ten",
    "eleven",
    "twelve",
    "thirteen",
    "fourteen",
    "fifteen",
    "sixteen",
    "seventeen",
    "eighteen",
    "nineteen",
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_WORDS = {
    **{word: number for number, word in enumerate(("zero", *_ONES, *_TEENS))},
    **{
        tens + ones: 10 * row + column
        for row, tens in enumerate(_TENS, 2)
        for column, ones in enumerate(("", *_ONES))
    },
}

_BELOW_100 = (
    rf"(?:(?:{'|'.join(_TENS)})(?:[-\s]{{0,4}}(?:{'|'.join(_ONES)}))?|{'|'.join(_TEENS + _ONES)})"
)
_HUNDREDS = r"(?:a|one|two)[-\s]{1,2}hundred"

# Patterns, to be compiled without regard to case. Part of a decimal or of a code is no count.
COUNT = (
    r"\b(?=[\dabefhnostz])(?:(?<!\d[.,])\d{1,3}(?![.,]\d)"
    rf"|(?:{_HUNDREDS}|hundred)(?:[-\s]{{1,2}}(?:and\s{{1,2}})?{_BELOW_100})?"
    rf"|zero|{_BELOW_100}|(?:single|solitary|both)(?=\s(?:[a-z]{{3,15}}\s){{0,2}}nodes?\b))(?!\w)"
)
ECHO = r"(?:\s{0,2}\(\d{1,3}\))?"  # "four (4) of twenty (20)"
# After "negative". A node may be positive and yet "negative for extranodal extension".
OF_TUMOUR = r"(?![\sa-z]{0,24}(?:extra|capsul|perinod|margin))"
SAME_CLAUSE = r"(?:(?!\b(?:and|but|with|others?|remain\w*|rest|margins?)\b)[a-z\s-])"  # a letter

_COUNT = re.compile(COUNT, re.IGNORECASE | re.ASCII)
# Spreadsheets pad with zeros, and store a column with gaps as decimals.
_CELL = re.compile(r"0{0,3}([0-9]{1,3})(?:[.,]0+)?")
_OTHER_WORDS = {"o": 0, "single": 1, "a single": 1, "solitary": 1, "both": 2}
_NOT_EXACT = re.compile(
    r"^-|[<>\u2264\u2265]|\d\s?\+$"
    r"|\b(?:at (?:least|most)|than|or (?:more|less|fewer)|dozen|thousand)\b"
)


def _number(count: str) -> int:
    if count.isdigit():
        return int(count)
    if count in _OTHER_WORDS:
        return _OTHER_WORDS[count]
    hundreds, hundred, rest = re.sub(r"[-\s]|\band\b", "", count).rpartition("hundred")
    return _WORDS.get(rest, 0) + (100 * _WORDS.get(hundreds, 1) if hundred else 0)


def read_count(text: str) -> int | None:
    """The count in ``text``; None for a bound, a range, or counts that differ.

    >>> read_count("Four (4) nodes"), read_count("one hundred and two"), read_count("10-12")
    (4, 102, None)
    """
    text = text.strip().lower()
    if cell := _CELL.fullmatch(text):
        return int(cell[1])
    if text in _OTHER_WORDS:
        return _OTHER_WORDS[text]
    counts = set(map(_number, _COUNT.findall(text)))
    return counts.pop() if len(counts) == 1 and not _NOT_EXACT.search(text) else None
