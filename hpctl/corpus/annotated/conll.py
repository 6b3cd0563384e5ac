"""CoNLL columns: a token a line, tagged in IOB1, IOB2, BIOES or BILOU."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Literal, NamedTuple

from hpctl.corpus.annotated.record import Annotated
from hpctl.decoding import open_text
from hpctl.errors import UserError
from hpctl.spans import Span, Token

_Scheme = Literal["IOB1", "IOB2", "BIOES"]

_REPORT_START = "-DOCSTART-"
_TAG = re.compile(r"O|[BIESLU]-\S.*")
_AS_BIOES = {"L": "E", "U": "S"}


class _Row(NamedTuple):
    line: int
    word: str
    place: str  # B, I, O, E or S
    type: str


def _columns(line: str) -> list[str]:
    # Only ASCII parts columns: an ideographic space can be a token.
    columns = (column.strip(" ") for column in line.split("\t" if "\t" in line else " "))
    return [column for column in columns if column]


def _is_comment(line: str, columns: list[str], width: int | None, in_sentence: bool) -> bool:
    """``#`` is a token too, where its line has the look of the other tokens' lines."""
    if not line.startswith("#"):
        return False
    if "\t" in line and not line.startswith("# "):
        return False
    if _TAG.fullmatch(columns[-1]):
        return len(columns) != width
    return not in_sentence or len(columns) != width


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            # Joining files leaves their byte-order marks in the middle.
            yield number, line.removeprefix("\ufeff").strip(" \t\r\n") if line.strip() else ""


def _width(path: Path) -> int | None:
    for _, line in _lines(path):
        if line and not line.startswith(("#", _REPORT_START)):
            return len(_columns(line))
    return None


def _row(path: Path, number: int, columns: list[str], width: int | None) -> _Row:
    if len(columns) < 2:
        cause = "the line needs a token and a tag. Put a tab or a space between them"
    elif not _TAG.fullmatch(columns[-1]):
        cause = (
            "the last column is not a tag. Write O, or one of B- I- E- S- L- U- and then the type"
        )
    elif width and len(columns) != width:
        cause = (
            f"the line has {len(columns)} columns and the first token's has {width}. Give every "
            "token the same columns, parted by tabs if a token holds a space"
        )
    else:
        tag = columns[-1]
        return _Row(number, columns[0], _AS_BIOES.get(tag[0], tag[0]), tag[2:])
    raise UserError(f"{path}, line {number}: {cause}.")


def _sentences(path: Path) -> Iterator[tuple[int, list[_Row]]]:
    """Each sentence, after the number of ``-DOCSTART-`` lines above it."""
    width, marks = _width(path), 0
    rows: list[_Row] = []
    for number, line in _lines(path):
        if not line or line.startswith(_REPORT_START):
            if rows:
                yield marks, rows
            marks, rows = marks + bool(line), []
        elif not _is_comment(line, columns := _columns(line), width, bool(rows)):
            rows.append(_row(path, number, columns, width))
    if rows:
        yield marks, rows


def _survey(path: Path) -> tuple[_Scheme, bool]:
    """The file's scheme, and whether it marks where reports start."""
    marks, closes, opens = None, False, False
    for marks, rows in _sentences(path):  # noqa: B007
        closes = closes or any(row.place in "ES" for row in rows)
        # IOB1 uses B- only between two spans of one type.
        opens = opens or rows[0].place == "B"
        opens = opens or any(b.place == "B" and a.type != b.type for a, b in pairwise(rows))
    if marks is None:
        raise UserError(f"{path} has no tokens. Name a CoNLL file with a token and a tag a line.")
    return "BIOES" if closes else "IOB2" if opens else "IOB1", marks > 0


def _check_bioes(path: Path, rows: list[_Row]) -> None:
    def refuse(row: _Row, cause: str) -> UserError:
        return UserError(
            f"{path}, line {row.line}: {cause}. This file uses BIOES or BILOU, where a span is one "
            "S- (U-), or B-, any I-, and E- (L-), all of one type. Correct the tags."
        )

    open_type = None
    for row in rows:
        if open_type and (row.place not in "IE" or row.type != open_type):
            raise refuse(row, "the span above is not closed before this tag")
        if not open_type and row.place in "IE":
            raise refuse(row, "the tag continues a span that has not begun")
        open_type = row.type if row.place in "BI" else None
    if open_type:
        raise refuse(rows[-1], "the sentence ends before its span is closed")


def _report(path: Path, id: str, sentences: list[list[_Row]], scheme: _Scheme) -> Annotated:
    tokens: list[list[Token]] = []
    spans: list[Span] = []
    changes: Counter[str] = Counter()
    start = 0
    for rows in sentences:
        if scheme == "BIOES":
            _check_bioes(path, rows)
        tokens.append([])
        above = ""
        for row in rows:
            end = start + len(row.word)
            tokens[-1].append((start, end))
            if row.place in "IE" and row.type == above:
                spans[-1] = spans[-1]._replace(end=end)
            elif row.type:
                spans.append(Span(start, end, row.type))
                if row.place == "I" and scheme == "IOB2":
                    changes["I- tags without a B- read as B-"] += 1
            start, above = end + 1, row.type
    text = "\n".join(" ".join(row.word for row in rows) for rows in sentences)
    where = f"{path}, line {sentences[0][0].line}"
    return Annotated(id, text, tuple(spans), tokens, {}, where, changes)


def read_conll(path: Path) -> Iterator[Annotated]:
    """The reports between ``-DOCSTART-`` lines or, in a file with none, each sentence as a report.

    The first column is the token and the last its tag. A report's text is its tokens joined by
    spaces, a sentence a line, and its id is ``STEM-N``, from 1. The scheme is told from the whole
    file. An ``I-`` that continues nothing starts a span in IOB1; in IOB2 it does too, as conlleval
    has it, and is counted; in BIOES it is refused.
    """
    scheme, is_marked = _survey(path)
    stem = Path(path.name.removesuffix(".gz")).stem
    reports = (
        ([rows for _, rows in group] for _, group in groupby(_sentences(path), itemgetter(0)))
        if is_marked
        else ([rows] for _, rows in _sentences(path))
    )
    for number, sentences in enumerate(reports, 1):
        yield _report(path, f"{stem}-{number}", sentences, scheme)
