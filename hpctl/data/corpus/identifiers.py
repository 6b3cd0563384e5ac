"""Blanking a patient's identifiers in that patient's own reports.

A patient named Colon loses the word, and nobody else does. Blanks keep every offset, and leave no
token for either model or for an encoder.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Iterable

import regex

from hpctl.caches import study_cache

# Between the words of a phrase, such as a street, which is blanked only where all of it stands.
PHRASE_JOINER = "\u203f"

_WORD = regex.compile(r"[\p{L}\p{M}\p{N}][\p{L}\p{M}\p{N}\p{Cf}]*")
# Names in these scripts, and long numbers, also turn up inside longer words.
_EMBEDDED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]{2,}|\d{4,}")
# A long number is a phrase too, since it may be written in groups.
_PHRASE = regex.compile(rf"{PHRASE_JOINER}|\A\d{{7,}}\Z")
_LONGEST_PHRASE = 200
_JOINER = regex.compile(r"['\u2019\-]")


@study_cache(1 << 16)
def folded(word: str) -> str:
    """The word without case or accents."""
    return unicodedata.normalize(
        "NFC", regex.sub(r"[\u0300-\u036f\p{Cf}]", "", unicodedata.normalize("NFKD", word))
    ).casefold()


def identifier_words(cells: Iterable[str]) -> set[str]:
    """The words of these cells, also as they are without hyphens and apostrophes.

    Initials and numbers under three digits are left: they name nobody, and carry findings. A phrase
    stays whole.
    """
    terms = [term for cell in cells for term in cell.split()]
    phrases = {folded(term) for term in terms if PHRASE_JOINER in term}
    words = {
        folded(word)
        for term in terms
        if PHRASE_JOINER not in term
        for form in (term, _JOINER.sub("", term))
        for word in _WORD.findall(form)
    }
    words |= {part for word in words for part in _EMBEDDED.findall(word)}
    return phrases | {word for word in words if len(word) > (2 if word.isdecimal() else 1)}


def _blank_phrases(text: str, phrases: set[str]) -> tuple[str, int]:
    """The text without the runs of words that spell a phrase, whatever stands between them."""
    matches = list(_WORD.finditer(text))
    keys = [folded(match[0]) for match in matches]
    beginnings = {phrase[:end] for phrase in phrases for end in range(1, len(phrase) + 1)}
    places: set[int] = set()
    for start, spelt in enumerate(keys):
        end = start + 1
        while spelt in beginnings and end < len(keys):
            spelt += keys[end]
            end += 1
            if spelt in phrases:
                places.update(range(start, end))
    characters = list(text)
    for match in (matches[place] for place in places):
        characters[match.start() : match.end()] = " " * len(match[0])
    return "".join(characters), len(places)


def blank_identifiers(text: str, words: Collection[str]) -> tuple[str, int]:
    """The text with these words and phrases as spaces, and how many words were blanked."""
    phrases = {
        word.replace(PHRASE_JOINER, "")
        for word in words
        if len(word) <= _LONGEST_PHRASE and _PHRASE.search(word)
    }
    text, count = _blank_phrases(text, phrases) if phrases else (text, 0)
    known = set(words)
    parts = [word for word in words if _EMBEDDED.fullmatch(word)]

    def blank(match: regex.Match[str]) -> str:
        nonlocal count
        word = match[0]
        key = folded(word)
        inside = [part for part in parts if part in key]
        if key not in known and not inside:
            return word
        count += 1
        if key in known or not all(part in word and not part.isdecimal() for part in inside):
            return " " * len(word)
        for part in inside:  # a run of such a script is a whole clause, so the rest of it stays
            word = word.replace(part, " " * len(part))
        return word

    return (_WORD.sub(blank, text), count) if words else (text, 0)
