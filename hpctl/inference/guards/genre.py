"""Whether a text reads as a pathology report, or as a note, an operation or an image."""

from __future__ import annotations

from collections.abc import Sequence, Set

from hpctl.inference.guards.matching import Index, words_of
from hpctl.inference.guards.wordlists import WordLists

# A word of pathology weighs 1. Notes borrow those more than reports borrow theirs, but seldom a
# laboratory's words or its layout.
_LABORATORY, _SPECIMEN_LINE, _HEADING, _OTHER = 10, 10, 5, 3
# No list has all the words of notes, so a text must also earn a point for every few of its own.
_WORDS_A_POINT, _MOST_POINTS = 5, 5


class Genre:
    def __init__(self, lists: WordLists) -> None:
        self._laboratory, self._pathology, self._other = map(
            words_of, (lists.laboratory_words, lists.pathology_words, lists.other_words)
        )
        self._telling = self._laboratory | self._pathology | self._other
        self._layout = Index(
            {
                "procedures": lists.procedures,
                "doubts": lists.doubts,  # so that "biopsy-proven" is no specimen line
                "report_headings": lists.report_headings,
            }
        )

    def _read_layout(self, words: Sequence[str]) -> tuple[bool, int]:
        """Whether it has a specimen line, as in "Liver, biopsy:", and how many headings."""
        has_line, headings = False, set()
        for _, end, (phrase, kind) in self._layout.find(words):
            if kind == "report_headings":
                headings.add(phrase)
            elif kind == "procedures" and {":", "-"} & {*words[end : end + 1]}:
                has_line = True
        return has_line, len(headings)

    def is_pathology(self, words: Sequence[str], distinct: Set[str]) -> bool:
        """``distinct`` is the set of the words."""
        telling = distinct & self._telling
        ours = len(telling & self._pathology) + _LABORATORY * len(telling & self._laboratory)
        needed = _OTHER * len(telling & self._other)
        needed += min(len(distinct) // _WORDS_A_POINT, _MOST_POINTS)
        if ours and ours >= needed:  # most reports end here, and are not read again
            return True
        has_line, headings = self._read_layout(words)
        ours += _SPECIMEN_LINE * has_line
        return ours > 0 and ours + _HEADING * headings >= needed
