"""Cutting a file of HL7 v2 into messages, however they are framed and their segments ended."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

from hpctl.corpus.formats.lines import is_blank
from hpctl.corpus.formats.records import MAX_STORED_CHARACTERS, TOO_LONG
from hpctl.errors import UserError

MAX_SEGMENTS = 100_000

_BLOCK_CHARACTERS = 1 << 16
_FRAME_START, _FRAME_END = "\x0b", "\x1c"  # MLLP
_TERMINATOR = re.compile(r"(\r\n|[\r\n\x0b\x1c]|<CR>)")
_PARTIAL_TERMINATOR = re.compile(r"(\r|<|<C|<CR)?\Z")
_MESSAGE_HEADER = re.compile(r"MSH[^\w\s]")
_BATCH_SEGMENT = re.compile(r"(FHS|BHS|BTS|FTS)(?:[^\w\s](\d{1,9})?|\s*\Z)")
_SEGMENT_NAME = re.compile(r"[A-Z][A-Z0-9]{2}")
_INDENT = " \t\ufeff"


@dataclass(repr=False)
class Message:
    number: int
    line: int
    terminator: str
    framed: bool
    segments: list[tuple[int, list[str]]] = field(default_factory=list)  # line, and text in parts
    separator: str = ""
    fault: str | None = None
    is_terminated: bool = True
    pieces: int = 0
    characters: int = 0

    def add(self, line: int, text: str, gap: str) -> None:
        """Add the text that follows the terminators in ``gap``."""
        self.pieces += 1
        self.characters += len(text)
        if self.fault:
            return
        segment = text.lstrip(_INDENT)
        if self.characters > MAX_STORED_CHARACTERS:
            self.fault = f"the message {TOO_LONG}"
        elif self.pieces > MAX_SEGMENTS:
            self.fault = f"the message has over {MAX_SEGMENTS:,} segments. Split it."
        elif segment.startswith(f"ADD{self.separator}"):
            self.segments[-1][1].append(segment[4:])
        elif _SEGMENT_NAME.match(segment) and segment[3:4] == self.separator:
            self.segments.append((line, [segment]))
        elif self.terminator not in gap:
            # Not the terminator that this message uses, so a line break within a field.
            self.segments[-1][1].append(gap.replace(_FRAME_START, "\n") + text)
        elif not _SEGMENT_NAME.fullmatch(segment):
            self.fault = (
                f"line {line} is not a segment. Write a line break within a field as \\.br\\."
            )


def _pieces(file: IO[str]) -> Iterator[tuple[str, str]]:
    """Text, cut short if it is over the limit, and the terminator after it."""
    text = held = ""
    while True:
        block = file.read(_BLOCK_CHARACTERS)
        ready = held + block
        partial = _PARTIAL_TERMINATOR.search(ready[-3:]) if block else None
        held = partial[0] if partial else ""
        *ended, rest = _TERMINATOR.split(ready[: len(ready) - len(held)])
        for piece, terminator in zip(ended[::2], ended[1::2], strict=True):
            yield text + piece, terminator
            text = ""
        if len(text) <= MAX_STORED_CHARACTERS:
            text += rest
        if not block:
            yield text, ""
            return


class _Batches:
    """Checks batch headers against trailers, which is how a file shows that it is whole."""

    def __init__(self, called: str) -> None:
        self._called = called
        self._open: dict[str, int] = {}
        self.messages = 0

    def add(self, line: int, name: str, count: str | None) -> None:
        if name == "BTS" and count and int(count) != self.messages:
            raise UserError(
                f"{self._called}, line {line}: the batch holds {self.messages} messages, and its "
                "trailer counts another number. Get the file again, or mend BTS-1."
            )
        if name in ("FHS", "BHS"):
            self._open[name[0]] = line
        else:
            self._open.pop(name[0], None)
        self.messages = 0

    def finish(self) -> None:
        for kind, line in self._open.items():
            raise UserError(
                f"{self._called}, line {line}: this {kind}HS has no {kind}TS, so the file may be "
                "incomplete. Get it again, or add the trailer."
            )


def _closed(message: Message, gap: str) -> Message:
    message.is_terminated = bool(gap)
    if message.framed and _FRAME_END not in gap:
        message.fault = message.fault or "the message's frame is never closed. Get it again."
    return message


def read_messages(file: IO[str], called: str) -> Iterator[Message]:
    """Each message. Text outside any message comes as one with a fault, numbered 0."""
    batches = _Batches(called)
    message: Message | None = None
    line, count, gap = 1, 0, ""
    for text, terminator in _pieces(file):
        if not is_blank(text):
            start = text.lstrip(_INDENT)
            batch, is_header = _BATCH_SEGMENT.match(start), _MESSAGE_HEADER.match(start)
            if message and (batch or is_header or _FRAME_END in gap):
                # A frame may hold a whole batch.
                yield message if batch else _closed(message, gap)
                message = None
            if batch:
                batches.add(line, batch[1], batch[2])
            elif is_header:
                count += 1
                batches.messages += 1
                message = Message(count, line, terminator, _FRAME_START in gap, separator=start[3])
            elif not message:
                fault = "the text is outside any message. Remove it, or restore its MSH segment."
                message = Message(0, line, terminator, False, fault=fault)
            if message:
                message.add(line, text, gap)
            gap = ""
        gap = (gap + terminator)[-64:]
        line += terminator in ("\r\n", "\r", "\n")
    if message:
        yield _closed(message, gap)
    batches.finish()
