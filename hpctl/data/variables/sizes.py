"""Lengths, in any unit and notation, as millimetres."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal

_UNITS = {
    r"cms?|c\.m|centimet(?:er|re)s?|centim": Decimal(10),
    r"mms?|millimet(?:er|re)s?|millim": Decimal(1),
    r"[u\u00b5\u03bc]m|microns?|micromet(?:er|re)s?": Decimal("0.001"),
    r"inch(?:es)?": Decimal("25.4"),
}
_FRACTION = r"(?:1[/\u2044][2348]|2[/\u2044]3|3[/\u2044][48]|[57][/\u2044]8)(?!\d|[.,]\d)"
_VULGAR = r"[\u00bc-\u00be\u2153-\u215e]"
_POINT = r"[.,\u00b7]"

# Patterns, to be compiled without regard to case.
UNIT = rf"(?:{'|'.join(_UNITS)})(?![a-wyz])"
NUMBER = (
    rf"(?:(?:\d{{1,2}}[ -])?{_FRACTION}|(?:\d{{1,2}} ?)?{_VULGAR}"
    rf"|\d{{1,4}}(?:{_POINT}\d{{1,3}})?|\.\d{{1,3}})"
)
BY = r"\s?(?:[x\u00d7*]|by)\s?"

_LENGTH = re.compile(rf"(?<![\d.,\u00b7])({NUMBER})(?!{_POINT}?\d)[\s(-]{{0,3}}({UNIT})?")
_MIXED = re.compile(r"(?:(\d+)[ -])?(\d)[/\u2044](\d)")
_NOT_EXACT = re.compile(r"^-|[<>\u2264\u2265]|\bthan\b|\d\s?m\b|\de[-+]?\d|\d\s?\.\s\d")
_INCH_MARK = re.compile(r'(?:["\u201d\u2033]|\s?\bin\.?|(?<=\d)in)$')
_UNIT = re.compile(rf"(?<![a-wyz]){UNIT}", re.IGNORECASE)
_UNIT_AFTER = re.compile(
    rf"(?:(?:{BY}|\s?(?:-|to)\s?){NUMBER}){{0,3}}[\s(-]{{0,3}}({UNIT})", re.IGNORECASE
)
# "Size (cm): 4 x ", where what follows is a size. A unit straight after a number is that number's.
_UNIT_BEFORE = re.compile(
    rf"(?:[(\[]|\bin |[a-z],? )({UNIT})[)\]]?[\s:=_-]{{0,12}}(?:{NUMBER}{BY}){{0,2}}$",
    re.IGNORECASE,
)
_BOUND_BEFORE = re.compile(r"(?:[<>\u2264\u2265]=?|\bthan)\s?$", re.IGNORECASE)
# The 5 of "measures 2. 5 cm", which OCR may have cut from its 2.
_CUT_DECIMAL = re.compile(r"(?<=[a-z:] \d\. )\d(?![\d.,])", re.IGNORECASE)


def _scale(unit: str) -> Decimal:
    return next(scale for names, scale in _UNITS.items() if re.fullmatch(names, unit, re.I))


def _number(number: str, scale: Decimal) -> Decimal:
    if mixed := _MIXED.fullmatch(number):
        return int(mixed[1] or 0) + Decimal(mixed[2]) / Decimal(mixed[3])
    if not number[-1].isdecimal():
        return int(number[:-1] or 0) + Decimal(unicodedata.numeric(number[-1]))
    # No one measures to a thousandth of a micron.
    if scale < 1 and re.fullmatch(r"\d,\d{3}", number):
        return Decimal(number.replace(",", ""))
    return Decimal(re.sub(_POINT, ".", number))


def read_size(text: str, unit: str = "mm") -> str | None:
    """The greatest dimension in ``text``; None for a bound. ``unit`` serves if it names none.

    >>> read_size("1 1/2 x 1 cm"), read_size("500 microns"), read_size("2.5", "cm")
    ('15', '0.5', '25')
    """
    text = _INCH_MARK.sub(" inch", text.strip().lower())
    scale = _scale(named[0] if (named := _UNIT.search(text)) else unit)
    lengths = []
    # From the right, since a unit also serves the dimensions before it.
    for number, own in reversed(_LENGTH.findall(text)):
        scale = _scale(own) if own else scale
        lengths.append(_number(number, scale) * scale)
    if not lengths or _NOT_EXACT.search(text):
        return None
    return f"{round(max(lengths), 4).normalize():f}"


def unit_of(text: str, start: int, end: int) -> str | None:
    """The unit of the size at that place: its own, the one after it, or its heading's."""
    if own := _UNIT.search(text, start, end):
        return own[0]
    near = _UNIT_AFTER.match(text, end) or _UNIT_BEFORE.search(text, max(0, start - 48), start)
    return near[1] if near else None


def size_at(text: str, start: int, end: int) -> str | None:
    """The size at that place. A report's sizes are in cm as often as mm, so it needs a unit."""
    if _BOUND_BEFORE.search(text, max(0, start - 6), start) or _CUT_DECIMAL.match(text, start):
        return None
    unit = unit_of(text, start, end)
    return read_size(text[start:end], unit) if unit else None
