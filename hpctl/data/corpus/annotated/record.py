"""What every reader of annotated reports yields, and how it names it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hpctl.data.corpus.formats.listing import plain_name
from hpctl.spans import Span, Token


@dataclass(frozen=True, repr=False)  # no repr, which could carry the text into a log
class Annotated:
    id: str
    text: str
    spans: tuple[Span, ...]  # sorted; they may nest, overlap or repeat
    sentences: list[list[Token]] | None  # the file's own tokens, if its format has them
    cells: Mapping[str, str]  # the report's other fields
    where: str  # the file, and the line if the file holds many reports
    changes: Mapping[str, int]  # what reading did to the spans, and how often


class Naming(NamedTuple):
    """How to name a file, and the reports in it that have no id."""

    called: str  # in messages
    stem: str  # what a made-up id starts with
    in_folder: bool = False

    @classmethod
    def of(cls, path: Path) -> Naming:
        return cls(str(path), plain_name(path).stem)
