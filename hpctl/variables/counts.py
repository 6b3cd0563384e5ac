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

# A pattern, to be compiled without regard to case. Part of a decimal or of a code is no count.
COUNT = (
    r"\b(?=[\defnostz])(?:(?<!\d[.,])\d{1,3}(?![.,]\d)"
    rf"|(?:{'|'.join(_TENS)})(?:[-\s]{{0,4}}(?:{'|'.join(_ONES)}))?"
    rf"|zero|{'|'.join(_TEENS + _ONES)})(?!\w)"
)
_COUNT = re.compile(COUNT, re.IGNORECASE | re.ASCII)
# Spreadsheets pad with zeros, and store a column with gaps as decimals.
_CELL = re.compile(r"0{0,3}([0-9]{1,3})(?:\.0+)?")


def read_count(text: str) -> int | None:
    """The first count in ``text``."""
    text = text.strip()
    if cell := _CELL.fullmatch(text):
        return int(cell[1])
    if text in ("O", "o"):
        return 0
    found = _COUNT.search(text)
    if not found or text[: found.start()] == "-":
        return None
    word = re.sub(r"[-\s]", "", found[0]).lower()
    return int(word) if word.isdigit() else _WORDS[word]
