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


@contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    """The bytes of a plain or gzipped file."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        with file:
            zipped = file.peek(2)[:2] == b"\x1f\x8b"
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if zipped else file
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UserError(f"{path} is a damaged or incomplete gzip file. Copy it again.") from None


def _encoding(start: bytes) -> str:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    for zeros, encoding in ((start[1::2], "utf-16-le"), (start[::2], "utf-16-be")):
        if zeros.count(0) > len(start) / 4:
            return encoding
    return "utf-8-sig"


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """The text of a file, line ends untouched. Bytes that are not UTF-8 are Windows-1252."""
    with open_binary(path) as file:
        encoding = _encoding(file.read(256))
        file.seek(0)
        errors = "hpctl-windows-1252" if encoding == "utf-8-sig" else "strict"
        try:
            with io.TextIOWrapper(file, encoding, errors, newline="") as text:
                yield text
        except UnicodeDecodeError:
            raise UserError(f"{path} is not valid {encoding} text. Save it again.") from None
