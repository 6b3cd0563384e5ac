"""Which words are public: those on a published list, and those that a fixed rule admits."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from hpctl.decoding import open_binary, open_text
from hpctl.errors import UserError
from hpctl.text.tokens import DECIMAL, LARGE_INTEGER

_PREFIX = r"(?:y|r|a)?(?:c|p)?"
_T = r"t(?:x|is|a|[0-4](?:mic?|[a-e][12]?)?)"
_N = r"n(?:x|[0-3](?:mic?|[a-c])?)"
_M = r"m(?:x|[01][a-d]?)"
_ADMITTED = re.compile(
    rf"""0?[0-9]{{1,2}} | 100
       | (?:{_PREFIX}{_T})? (?:{_PREFIX}{_N})? (?:{_PREFIX}{_M})?   # pT3, N0, ypT2N1M0
       | g[1-4x] | r[0-2x] | [lv][01x]                              # grade, residue, invasion
       | (?:i{{1,3}}|iv) (?:[a-c][12]?)?                            # stage groups
    """,
    re.VERBOSE,
)


def admitted_by_rule(word: str) -> bool:
    """Numbers up to 100, single punctuation marks and staging codes: a set fixed in advance."""
    is_mark = len(word) == 1 and unicodedata.category(word)[0] in "PS"
    return is_mark or word in (DECIMAL, LARGE_INTEGER) or bool(word and _ADMITTED.fullmatch(word))


def _binary_shape(path: Path) -> tuple[int, int] | None:
    """The words and dimensions of a binary word2vec file; None for any other file."""
    with open_binary(path) as file:
        header = re.fullmatch(rb"(\d+) (\d+)\s*", file.readline(64))
        if not header:
            return None
        count, dim = map(int, header.groups())
        first = file.readline(1 << 20).split()
    is_text = len(first) == dim + 1 and all(re.fullmatch(rb"[-+.\deE]+", x) for x in first[1:])
    return None if is_text else (count, dim)


def _binary_words(path: Path, count: int, dim: int) -> Iterator[str]:
    with open_binary(path) as file:
        file.readline()
        for number in range(1, count + 1):
            word = bytearray()
            while (byte := file.read(1)) not in (b" ", b""):
                word += byte
            if dim > 100_000 or len(file.read(4 * dim)) < 4 * dim:
                raise UserError(f"{path} is a word2vec file that breaks off at word {number}.")
            yield word.decode("utf-8", "replace").strip()


def _text_words(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        for line in file:
            if fields := line.split(None, 1):
                # A word with a comma in it is whole only in a file of vectors.
                is_vector = len(fields) > 1 and fields[1].count(" ") > 1
                yield fields[0] if is_vector else re.split("[,;|]", fields[0])[0].strip('"')


def public_words(path: Path, candidates: Iterable[str]) -> set[str]:
    """The candidates that are public. The file is streamed, since vector files are huge."""
    wanted = set(candidates)
    public = {word for word in wanted if admitted_by_rule(word)}
    shape, listed = _binary_shape(path), False
    for entry in _binary_words(path, *shape) if shape else _text_words(path):
        listed = True
        if (word := unicodedata.normalize("NFKC", entry).lower()) in wanted:
            public.add(word)
    if not listed:
        raise UserError(f"{path} (vocabulary.public) has no words. Give it one word a line.")
    return public
