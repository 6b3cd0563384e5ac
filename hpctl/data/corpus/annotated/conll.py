"""CoNLL columns: a token a line, tagged in IOB1, IOB2, BIOES or BILOU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Literal

from hpctl.data.corpus.annotated.conll_columns import Row, Table
from hpctl.data.corpus.annotated.record import Annotated, Naming
from hpctl.data.corpus.formats import LeftOut
from hpctl.decoding import open_text
from hpctl.errors import UserError
from hpctl.spans import Span, Token

_Scheme = Literal["IOB1", "IOB2", "BIOES"]


def _lines(path: Path, called: str, encoding: str | None) -> Iterator[tuple[int, str]]:
    with open_text(path, called=called, encoding=encoding) as file:
        above = ""
        for number, line in enumerate(file, 1):
            # Python's csv module on Windows ends a row with CR CR LF, which is no blank line.
            is_doubled = line == "\r\n" and above.endswith("\r")
            above = line
            if is_doubled:
                continue
            # Joining files leaves their byte-order marks in the middle.
            yield number, line.removeprefix("\ufeff").rstrip("\r\n\x1a")


def _survey(table: Table) -> tuple[_Scheme, set[int]]:
    """The file's scheme, and the numbers of marks that stand above its first and last sentence."""
    marks: list[int] = []
    closes = False
    opens = False
    for above, rows in table.sentences():
        marks[1:] = [above]
        closes = closes or any(row.place in "ES" for row in rows)
        # IOB1 uses B- only between two spans of one type.
        opens = opens or rows[0].place == "B"
        opens = opens or any(b.place == "B" and a.type != b.type for a, b in pairwise(rows))
    return "BIOES" if closes else "IOB2" if opens else "IOB1", set(marks)


def _check_bioes(called: str, rows: list[Row]) -> None:
    def refuse(row: Row, cause: str) -> UserError:
        return UserError(
            f"{called}, line {row.line}: {cause}. This file uses BIOES or BILOU, where a span is "
            "one S- (U-), or B-, any I-, and E- (L-), all of one type. Correct the tags."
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


def _report(called: str, id: str, sentences: list[list[Row]], scheme: _Scheme) -> Annotated:
    tokens: list[list[Token]] = []
    spans: list[Span] = []
    changes: Counter[str] = Counter()
    start = 0
    for rows in sentences:
        if scheme == "BIOES":
            _check_bioes(called, rows)
        tokens.append([])
        above = ""
        has_begun = False
        for row in rows:
            if row.place not in "IE" or row.type != above:
                has_begun = False
                if row.place == "I" and scheme == "IOB2":
                    changes["I- tags without a B- read as B-"] += 1
            above = row.type
            if row.has_other_tag:
                changes["tags in a column before the last passed over"] += 1
            if not row.word:
                changes["blank tokens dropped"] += 1
                continue
            end = start + len(row.word)
            tokens[-1].append((start, end))
            if has_begun:
                spans[-1] = spans[-1]._replace(end=end)
            elif row.type:
                spans.append(Span(start, end, row.type))
                has_begun = True
            start = end + 1
    lines = (" ".join(row.word for row in rows if row.word) for rows in sentences)
    text = "\n".join(filter(None, lines))
    where = f"{called}, line {sentences[0][0].line}"
    return Annotated(id, text, tuple(spans), list(filter(None, tokens)), {}, where, changes)


def read_conll(
    path: Path, encoding: str | None = None, naming: Naming | None = None
) -> Iterator[Annotated | LeftOut]:
    """The reports between ``-DOCSTART-`` or ``# newdoc`` lines.

    With no such line each sentence is a report, but in a folder the whole file is one. Label Studio
    writes one mark for all its tasks, and each task as a sentence.

    A report's text is its tokens joined by spaces, a sentence a line, and its id is ``STEM-N``,
    from 1. The scheme is told from the whole file. An ``I-`` that continues nothing starts a span
    in IOB1; in IOB2 it does too, as conlleval has it, and is counted; in BIOES it is refused.
    """
    called, stem, in_folder = naming or Naming.of(path)
    table = Table(partial(_lines, path, called, encoding), called)
    scheme, marks = _survey(table)
    if not marks and not in_folder:
        raise UserError(f"{called} has no tokens. Name a CoNLL file with a token and a tag a line.")
    if not marks:
        yield LeftOut(called, "it has no tokens")
    by_sentence = (marks == {0} and not in_folder) or (marks == {1} and table.is_label_studio)
    is_one_report = in_folder and len(marks) == 1 and not by_sentence
    reports = (
        ([rows] for _, rows in table.sentences())
        if by_sentence
        else ([rows for _, rows in group] for _, group in groupby(table.sentences(), itemgetter(0)))
    )
    for number, sentences in enumerate(reports, 1):
        yield _report(called, stem if is_one_report else f"{stem}-{number}", sentences, scheme)
