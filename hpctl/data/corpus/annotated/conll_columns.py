"""A CoNLL file's rows, and which of its columns hold the token and the tag."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from statistics import mode
from typing import NamedTuple

from hpctl.errors import UserError

Lines = Callable[[], Iterable[tuple[int, str]]]  # numbered, without their ends, and read anew

UNTYPED = "entity"  # the type of a bare B or I

_REPORT_START = re.compile(r"\s*-DOCSTART-|# newdoc\b")
_TAG = re.compile(r"O|[BIESLUM](?:[-_]\S.*)?")
_AS_BIOES = {"L": "E", "U": "S", "M": "I"}
_NUMBER = re.compile(r"[0-9]+(?:[-.][0-9]+)?")  # an index or an offset
# CoNLL-U numbers a contraction 1-2, above its words, and an elided word 1.1.
_NOT_A_WORD = re.compile(r"[0-9]+[-.][0-9]+")
_CONLLU_COLUMNS = 10
_TAG_IN_MISC = re.compile(r"(?:^|\|)(?:NER?|name|entity|tag|label)=([^|]+)", re.IGNORECASE)
_LABEL_STUDIO_ROW = re.compile(r"(.*) (-X-) (_) (.+)")
_HEADER = re.compile(
    r"(?:\S+\s+)?(?:word|token|form)s?\s+(?:\S+\s+)*(?:ner_)?(?:tag|label|ner)s?", re.I
)
_PART_OF_SPEECH = re.compile(r"[A-Z$|_-]{0,6}|\W+")  # Penn's, the universal ones, or none
_NOUNS = {"NN", "NNP", "NNS", "NOUN", "PROPN"}
_PHRASES = {"NP", "VP", "PP", "ADVP", "ADJP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP"}


class Row(NamedTuple):
    line: int
    word: str  # empty where the token was white space
    place: str  # B, I, O, E or S
    type: str
    has_other_tag: bool  # in a column that is not read


class _Cells(NamedTuple):
    line: int
    cells: list[str]


@dataclass
class _Column:
    """What a column was seen to hold."""

    tags: int = 0
    types: set[str] = field(default_factory=set)
    is_numbers: bool = True
    is_short_capitals: bool = True
    has_noun: bool = False
    varies: bool = False  # within a sentence, as a report's or a sentence's name does not


def _split(line: str) -> list[str]:
    # Only ASCII parts columns: an ideographic space can be a token.
    if "\t" in line:
        return [cell.strip(" ") for cell in line.split("\t")]
    row = _LABEL_STUDIO_ROW.fullmatch(line)
    return [cell.strip(" ") for cell in row.groups()] if row else line.split(" ")


def _width(lines: Lines) -> int:
    """The number of columns, from a row outside any span if one is near: a type may hold spaces."""
    filled = (line for _, line in lines() if line.strip() and not _REPORT_START.match(line))
    rows = [_split(line) for line in islice((x for x in filled if not x.startswith("#")), 1000)]
    whole = [row for row in rows if row[0]] or rows  # a blank token leaves its row a cell short
    outside = [row for row in whole if "O" in row[1:]]
    return mode([sum(map(bool, row)) for row in outside or whole] or [2])


def _is_comment(line: str, cells: list[str], width: int, in_sentence: bool) -> bool:
    """Whether a line is a comment. ``#`` is a token if its line looks like other tokens'."""
    if not line.startswith("#"):
        return False
    if "\t" in line and not line.startswith("# "):
        return len(cells) != width and not in_sentence
    if any(map(_TAG.fullmatch, cells[1:])):
        return len(cells) != width
    return not in_sentence or len(cells) != width


def _cells(line: str, width: int) -> list[str]:
    split = _split(line)
    cells = list(filter(None, split))
    if len(cells) == width - 1 and "" in split[:-1]:
        cells.insert(split.index(""), "")
    elif len(cells) > width > 1 and "\t" not in line:
        tag, *words = cells[width - 1 :]
        if len(tag) > 2 and _TAG.fullmatch(tag) and not any(map(_TAG.fullmatch, words)):
            cells[width - 1 :] = [" ".join([tag, *words])]
    if len(cells) == _CONLLU_COLUMNS and (tag_in_misc := _TAG_IN_MISC.search(cells[-1])):
        cells[-1] = tag_in_misc[1]
    return cells


class Table:
    """A CoNLL file. The token is the first column of words, and the tag the last column of tags.

    Indices, offsets and names of reports before the token are passed over, as are parts of speech
    and chunk tags.
    """

    def __init__(self, lines: Lines, called: str) -> None:
        self._lines = lines
        self._called = called
        self._width = _width(lines)
        columns = [_Column() for _ in range(self._width)]
        rows = 0
        self.is_label_studio = True
        for _, sentence in self._blocks():
            whole = [cells for _, cells in sentence if len(cells) == self._width]
            rows += len(whole)
            self.is_label_studio &= all(cells[1:3] == ["-X-", "_"] for cells in whole)
            for column, cells in zip(columns, zip(*whole, strict=True), strict=False):
                tags = list(filter(_TAG.fullmatch, cells))
                column.tags += len(tags)
                column.types.update(tag[2:] for tag in tags if tag != "O")
                column.is_numbers = column.is_numbers and all(map(_NUMBER.fullmatch, cells))
                column.is_short_capitals &= all(map(_PART_OF_SPEECH.fullmatch, cells))
                column.has_noun |= not _NOUNS.isdisjoint(cells)
                column.varies = column.varies or len(set(cells)) > 1
        self._is_conllu = self._width == _CONLLU_COLUMNS and columns[0].is_numbers
        tagged = [at for at, column in enumerate(columns) if column.tags > 0.9 * rows]
        self._has_sparse_tags = self._is_conllu and not tagged and columns[-1].tags > 0
        self._token = self._token_column(columns, tagged)
        self._tag, self._others = self._tag_columns(columns, tagged)

    def _token_column(self, columns: list[_Column], tagged: list[int]) -> int:
        if self._width == 2:
            return 1 if tagged == [0] else 0
        before_tags = range(next((at for at in tagged if at), self._width - 1))
        words = [at for at in before_tags if not columns[at].is_numbers and columns[at].varies]
        if words and not self.is_label_studio:
            return min(words, key=lambda at: columns[at].is_short_capitals and columns[at].has_noun)
        is_numbered = len(before_tags) > 1 and columns[0].is_numbers and not self.is_label_studio
        return 1 if is_numbered else 0

    def _tag_columns(self, columns: list[_Column], tagged: list[int]) -> tuple[int, list[int]]:
        """The column to read, and the others that mark spans."""
        tagged = [at for at in tagged if at != self._token] or [self._width - 1]
        marking = [at for at in tagged if not columns[at].types <= _PHRASES]
        if len(marking) > 1 and self._token:
            raise UserError(
                f"{self._called}: columns {marking[0] + 1} and {marking[1] + 1} both hold tags. "
                "Remove the one that is not to be read."
            )
        return (marking or tagged)[-1], marking[:-1]

    def _blocks(self) -> Iterator[tuple[int, list[_Cells]]]:
        marks = 0
        is_first = True
        block: list[_Cells] = []
        for number, line in self._lines():
            is_mark = bool(_REPORT_START.match(line))
            if is_mark or not line.strip():
                if block:
                    yield marks, block
                if is_mark:
                    marks += 1
                block = []
                continue
            cells = _cells(line, self._width)
            if not _is_comment(line, cells, self._width, bool(block)):
                if not (is_first and _HEADER.fullmatch(line[:200].strip())):
                    block.append(_Cells(number, cells))
                is_first = False
        if block:
            yield marks, block

    def _row(self, number: int, cells: list[str]) -> Row:
        if len(cells) < 2:
            cause = "the line needs a token and a tag. Put a tab or a space between them"
        elif len(cells) != self._width:
            cause = (
                f"the line has {len(cells)} columns and other tokens have {self._width}. Give "
                "every token the same columns, parted by tabs if a token holds a space"
            )
        elif _TAG.fullmatch(tag := self._tag_of(cells)):
            kind = "" if tag == "O" else tag[2:] or UNTYPED
            has_other = any(cells[at] != "O" for at in self._others)
            return Row(number, cells[self._token], _AS_BIOES.get(tag[0], tag[0]), kind, has_other)
        else:
            cause = (
                f"column {self._tag + 1} is not a tag. Write O, or one of B- I- E- S- L- U- and "
                "then the type"
            )
        raise UserError(f"{self._called}, line {number}: {cause}.")

    def _tag_of(self, cells: list[str]) -> str:
        tag = cells[self._tag]
        # CoNLL-U's last column may name an entity only where there is one.
        return "O" if self._has_sparse_tags and (tag == "_" or "=" in tag) else tag

    def sentences(self) -> Iterator[tuple[int, list[Row]]]:
        """Each sentence, after the number of marks of a report's start above it."""
        for marks, block in self._blocks():
            words = [
                row
                for row in block
                if not (self._is_conllu and _NOT_A_WORD.fullmatch(row.cells[0]))
            ]
            if words:
                yield marks, [self._row(*row) for row in words]
