"""Checking spans against their text, however the annotation tool counted characters."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from hpctl.errors import UserError

Fragments = list[tuple[int, int]]

_SPACES = re.compile(r"\s+")
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")


class Claim(NamedTuple):
    """A span as a file states it."""

    fragments: Fragments
    quoted: str | None  # the fragments' text, joined by spaces, if the file gives it
    where: str


def _places(text: str, skips_cr: bool, in_utf16: bool, counts_mark: bool) -> list[int]:
    """The place in ``text`` of each offset; -1 for one that falls on no character's edge."""
    places = [-1] if counts_mark else []
    for place, character in enumerate(text):
        if not (skips_cr and character == "\n" and text[place - 1 : place] == "\r"):
            places.append(place)
        if in_utf16 and character > "\uffff":
            places.append(-1)
    return [*places, len(text)]


def _readings(text: str, had_mark: bool) -> Iterator[Sequence[int]]:
    yield range(len(text) + 1)
    possible = ("\r\n" in text, bool(_ASTRAL.search(text)), had_mark)
    for quirks in product(*([False, True] if quirk else [False] for quirk in possible)):
        if any(quirks):
            yield _places(text, *quirks)


def _place(text: str, claim: Claim, places: Sequence[int]) -> Fragments | None:
    if any(end >= len(places) for _, end in claim.fragments):
        return None
    fragments = [(places[start], places[end]) for start, end in claim.fragments]
    if min(map(min, fragments)) < 0:
        return None
    if claim.quoted is None:
        return fragments
    # A file with one span a line has to write a line break as something else.
    covered = _SPACES.sub(" ", " ".join(text[start:end] for start, end in fragments))
    quoted = _SPACES.sub(" ", claim.quoted)
    return fragments if covered in (quoted, quoted.rstrip()) else None


def locate(text: str, claims: Sequence[Claim], had_mark: bool = False) -> list[Fragments]:
    """Each claim's fragments in code points of ``text``, by the first reading that fits them all.

    Tools differ in whether they count the CR of a CRLF, a byte-order mark (``had_mark``: the file
    began with one), and a character beyond U+FFFF as two. Only quoted text can prove such a
    reading, so where none is quoted the offsets are code points.
    """
    for claim in claims:
        if not all(0 <= start < end for start, end in claim.fragments):
            raise UserError(
                f"{claim.where}: the span must start at 0 or later, and end after it starts. "
                "Correct its offsets."
            )
    misfits = []
    for places in _readings(text, had_mark):
        placed = [_place(text, claim, places) for claim in claims]
        if None not in placed:
            return list(filter(None, placed))
        misfits.append([claim for claim, fit in zip(claims, placed, strict=True) if not fit])
        if all(claim.quoted is None for claim in claims):
            break
    # The reading that fits most spans is the tool's, so what it leaves is the real mistake.
    claim = min(misfits, key=len)[0]
    cause = (
        f"the span ends after the report's text, which has {len(text):,} characters"
        if any(end > len(text) for _, end in claim.fragments)
        else "the span's text differs from the report's text at its offsets"
    )
    raise UserError(
        f"{claim.where}: {cause}. Correct the offsets, which count from 0 and exclude the end, or "
        "restore the text that was annotated."
    )
