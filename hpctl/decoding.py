"""Opening a user's file, however it was compressed or encoded."""

from __future__ import annotations

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from hpctl.errors import UserError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return bytes(error.object[error.start : error.end]).decode("cp1252", "replace"), error.end


codecs.register_error("hpctl-windows-1252", _as_windows_1252)


def decode(data: bytes) -> str:
    """Bytes as UTF-8, and as Windows-1252 where they are not."""
    return data.decode("utf-8", "hpctl-windows-1252")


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


def _wide_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    for zeros, encoding in ((start[1::2], "utf-16-le"), (start[::2], "utf-16-be")):
        if zeros.count(0) > len(start) / 4:
            return encoding
    return None


@contextmanager
def open_text(
    path: Path, *, called: str | None = None, declared: str | None = None
) -> Iterator[IO[str]]:
    """The text of a file, line ends untouched. Bytes that are not UTF-8 are Windows-1252.

    The encoding that a file has ``declared`` counts only if its first bytes show no other.
    """
    with open_binary(path, called=called) as file:
        start = file.read(256)
        file.seek(0)
        encoding = None if start.startswith(codecs.BOM_UTF8) else _wide_encoding(start) or declared
        errors = "strict" if encoding else "hpctl-windows-1252"
        try:
            with io.TextIOWrapper(file, encoding or "utf-8-sig", errors, newline="") as text:
                yield text
        except UnicodeDecodeError:
            raise UserError(
                f"{called or path} is not valid {encoding} text. Save it again."
            ) from None
