"""Reading lines without ever holding an endless one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import IO

_PIECE_CHARACTERS = 1 << 20
# With a joined file's byte-order mark, and the end-of-file character that DOS tools add.
_BLANK = re.compile(r"[\s\0\ufeff\x1a]*")


def is_blank(text: str) -> bool:
    return bool(_BLANK.fullmatch(text))


def pieces_of_lines(file: IO[str]) -> Iterator[tuple[str, bool]]:
    """The text in pieces of a line or less, each with whether it ends its line."""
    piece = file.readline(_PIECE_CHARACTERS)
    while piece:
        following = file.readline(_PIECE_CHARACTERS)
        if piece.endswith("\r") and following == "\n":
            piece, following = piece + "\n", file.readline(_PIECE_CHARACTERS)
        yield piece, not following or piece.endswith(("\n", "\r"))
        piece = following
