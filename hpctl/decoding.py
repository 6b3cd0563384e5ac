"""Opening a user's file, however it was compressed or encoded."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import chardetng_py

from hpctl.caches import file_version, study_cache
from hpctl.errors import UserError

_BLOCK_BYTES = 1 << 16
_HIGH_BYTES = bytes(range(0x80, 0x100))
# Reports are full of these, and the detector takes them for letters of other alphabets. The second
# group would start a character of UTF-8 if such a byte followed.
_SIGNS = "\xa0\xad°±²µ¼½¾•·§©®™¢€«»„“”\xb4\u2018\u2019\u2013—…".encode("cp1252")
_COMMON = re.compile(rb"[%b]|[%b](?![\x80-\xbf])" % (_SIGNS, "\xd7Øîï".encode("cp1252")))
# UTF-8's accents and quotes. A file joined from two encodings has them among other bytes.
_UTF8 = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]")
_CURE = "Save it as UTF-8. For reports, you can name the encoding in data.encoding or --encoding."


def _is_telling(data: bytes) -> bool:
    """Whether there is a byte outside ASCII, or the escape with which ISO 2022 leaves it."""
    return not data.isascii() or b"\x1b$" in data


def _sample(file: IO[bytes]) -> bytes:
    """The first words that tell encodings apart, wherever in the file they lie."""
    words: list[bytes] = []
    rest = b""
    while sum(map(len, words)) < _BLOCK_BYTES and (block := rest + file.read(_BLOCK_BYTES)):
        whole = block.rstrip(_HIGH_BYTES) or block  # a character may end in the next block
        rest = block[len(whole) :]
        if _is_telling(whole):
            lines = filter(_is_telling, whole.split(b"\n"))
            found = filter(_is_telling, b" ".join(lines).split())
            words += [word for word in found if _is_telling(_COMMON.sub(b"", word))]
    return b" ".join(words)


def _encoding(file: IO[bytes], stated: str | None, declared: str | None, name: str) -> str:
    if (marked := json.detect_encoding(file.read(4))) != "utf-8":
        return marked
    if stated:
        return stated
    file.seek(0)
    sample = _sample(file)
    guess: str = chardetng_py.detect(sample, allow_utf8=bool(sample))
    # An editor saves a file as UTF-8, and leaves its declaration as it was.
    if guess == "UTF-8":
        return guess
    if declared:
        return declared
    # The detector confuses the other encodings with each other, so none of them is taken on trust.
    if guess == "windows-1252" and not _UTF8.search(sample):
        return guess
    raise UserError(f"Cannot tell the encoding of {name}. {_CURE}")


def decode(data: bytes, encoding: str | None = None, declared: str | None = None) -> str:
    """The text of these bytes, by the rules of `open_text`."""
    encoding = _encoding(io.BytesIO(data), encoding, declared, "the text")
    try:
        return data.decode(encoding)
    except UnicodeError:
        raise UserError(f"The text is not all valid {encoding}. {_CURE}") from None


@contextmanager
def open_binary(path: Path, *, called: str | None = None) -> Iterator[IO[bytes]]:
    """The bytes of a plain or gzipped file.

    Errors use ``called`` in place of a path that may hold an identifier.
    """
    name = called or path
    try:
        file = path.open("rb")
    except OSError as error:
        raise UserError(f"Cannot read {name}: {error.strerror}.") from None
    try:
        with file:
            if not file.seekable():
                raise UserError(f"{name} is a pipe, which cannot be read twice. Save it as a file.")
            zipped = file.peek(2)[:2] == b"\x1f\x8b"
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if zipped else file
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UserError(f"{name} is a damaged or incomplete gzip file. Copy it again.") from None


@study_cache(64)
def _encoding_of(
    path: Path, version: object, stated: str | None, declared: str | None, name: str
) -> str:
    """A file's encoding. It is remembered, since a sample can take a pass over the whole file."""
    with open_binary(path, called=name) as file:
        return _encoding(file, stated, declared, name)


@contextmanager
def open_text(
    path: Path,
    *,
    called: str | None = None,
    encoding: str | None = None,
    declared: str | None = None,
) -> Iterator[IO[str]]:
    """The text of a file, line ends untouched.

    Unicode and Windows-1252 need no ``encoding``, and others are refused without it. It does not
    count for UTF-16 or after a byte-order mark. What the file itself has ``declared`` serves in
    its place, unless the file is UTF-8.
    """
    name = called or str(path)
    with open_binary(path, called=name) as file:
        encoding = _encoding_of(path, file_version(path), encoding, declared, name)
        try:
            with io.TextIOWrapper(file, encoding, newline="") as text:
                yield text
        except UnicodeError:
            raise UserError(f"{name} is not all valid {encoding} text. {_CURE}") from None
