"""Finding the entries of word lists among a report's words."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, count, filterfalse
from typing import Any

from hpctl.caches import study_cache
from hpctl.data.text.tokens import ByChunk

Phrase = tuple[str, ...]
_Entry = tuple[Phrase, str]  # with the name of its list
# By the next word, a node. Under `_END`, which is no word, the entry that ends here.
_Node = dict[str, Any]
_Pattern = tuple[Callable[[str], object], str]  # with the name of its list
_END = ""
_NOTHING: _Node = {}

_MOST_REMEMBERED = 200_000
_is_wild = re.compile(r"(?=.*\w)(?=.*[*?])[\w*?]+").fullmatch


@study_cache(1 << 16)
def _phrase_of(entry: str) -> Phrase:
    return tuple(ByChunk().read(entry))


def phrases_of(entries: Iterable[str]) -> Iterator[Phrase]:
    return filter(None, map(_phrase_of, entries))


def words_of(entries: Iterable[str]) -> frozenset[str]:
    return frozenset(chain.from_iterable(phrases_of(entries)))


@study_cache(8)
def _compiled(lists: tuple[tuple[str, tuple[str, ...]], ...]) -> tuple[_Node, list[_Pattern]]:
    """The tree of the plain entries, and a pattern for each list's wild ones."""
    root: _Node = {}
    patterns: list[_Pattern] = []
    for kind, entries in lists:
        for phrase in phrases_of(filterfalse(_is_wild, entries)):
            node = root
            for word in phrase:
                node = node.setdefault(word, {})
            node[_END] = phrase, kind
        if wild := [fnmatch.translate(entry.lower()) for entry in filter(_is_wild, entries)]:
            patterns.append((re.compile("|".join(wild)).match, kind))
    return root, patterns


class Index(dict[str, _Node]):
    """By a word, the tree of the entries that start with it. The longest that fits wins.

    An entry that is in two lists belongs to the later.
    """

    def __init__(self, lists: Mapping[str, Sequence[str]]) -> None:
        self._root, self._patterns = _compiled(tuple((k, tuple(v)) for k, v in lists.items()))

    def __missing__(self, word: str) -> _Node:
        if len(self) >= _MOST_REMEMBERED:
            self.clear()
        node: _Node = self._root.get(word, _NOTHING)
        for matches, kind in self._patterns:
            if matches(word):
                node = {_END: ((word,), kind), **node}
        self[word] = node
        return node

    def at(self, words: Sequence[str], place: int) -> _Entry | None:
        """The entry that starts at this place."""
        size, entry = len(words), None
        node = self[words[place]] if place < size else None
        while node:
            entry = node.get(_END, entry)
            place += 1
            node = node.get(words[place]) if place < size else None
        return entry

    def find(self, words: Sequence[str]) -> Iterator[tuple[int, int, _Entry]]:
        """The start and end of each entry, and the entry, from left to right. None overlap."""
        end = 0
        for start in compress(count(), map(self.__getitem__, words)):
            if start >= end and (entry := self.at(words, start)):
                end = start + len(entry[0])
                yield start, end, entry
