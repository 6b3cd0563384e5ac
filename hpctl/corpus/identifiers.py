"""Blanking a patient's identifiers in that patient's own reports.

A patient named Colon loses the word, and nobody else does. Blanks keep every offset, and leave no
token for either model or for an encoder.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache

import regex

# What the formats that have patient fields call them.
FORMAT_IDENTIFIERS = {
    "hl7": ["patient_identifiers"],
    "naaccr-xml": [
        *(
            f"name{part}"
            for part in (
                "Last",
                "First",
                "Middle",
                "Maiden",
                "BirthSurname",
                "Alias",
                "SpouseParent",
            )
        ),
        *("patientIdNumber", "medicalRecordNumber", "socialSecurityNumber", "telephone"),
        *("addrAtDxNoStreet", "addrCurrentNoStreet"),
    ],
}

_WORD = regex.compile(r"[\p{L}\p{M}\p{N}][\p{L}\p{M}\p{N}\p{Cf}]*")
# Names in these scripts, and long numbers, also turn up inside longer words.
_EMBEDDED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]{2,}|\d{4,}")
_JOINER = regex.compile(r"['\u2019\-]")


@lru_cache(maxsize=1 << 16)
def folded(word: str) -> str:
    """Without case or accents."""
    return unicodedata.normalize(
        "NFC", regex.sub(r"[\u0300-\u036f\p{Cf}]", "", unicodedata.normalize("NFKD", word))
    ).casefold()


def identifier_words(cells: Iterable[str]) -> set[str]:
    """The words of these cells, also as they are without hyphens and apostrophes.

    Initials and numbers under three digits are left: they name nobody, and carry findings.
    """
    words = {
        folded(word)
        for cell in cells
        for form in (cell, _JOINER.sub("", cell))
        for word in _WORD.findall(form)
    }
    words |= {part for word in words for part in _EMBEDDED.findall(word)}
    return {word for word in words if len(word) > (2 if word.isdecimal() else 1)}


def blank_identifiers(text: str, words: Collection[str]) -> tuple[str, int]:
    """The text with these words as spaces, and how many were blanked."""
    parts, count = [word for word in words if _EMBEDDED.fullmatch(word)], 0

    def blank(match: regex.Match[str]) -> str:
        nonlocal count
        word, key = match[0], folded(match[0])
        inside = [part for part in parts if part in key]
        if key not in words and not inside:
            return word
        count += 1
        if key in words or not all(part in word and not part.isdecimal() for part in inside):
            return " " * len(word)
        for part in inside:  # a run of such a script is a whole clause, so the rest of it stays
            word = word.replace(part, " " * len(part))
        return word

    return (_WORD.sub(blank, text), count) if words else (text, 0)
