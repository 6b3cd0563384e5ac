"""Gathering, at a registry, the evidence that the audit's checks need."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from hpctl.config.schema import Config
from hpctl.data.corpus.identifiers import folded
from hpctl.data.shards.reader import RegistryShards
from hpctl.data.text.lexicon import named_words
from hpctl.data.text.public import admitted_by_rule, on_list, words_in
from hpctl.errors import UserError
from hpctl.models.base import Model
from hpctl.privacy import lists
from hpctl.privacy.findings import Finding
from hpctl.tasks import TASKS

_NO_WORD_ROWS = Finding(
    "changed rows",
    "fail",
    "The audit cannot tell which of this model's weights belong to which word, so it cannot check "
    "that none shows a rare word.",
    "Give the model a table with one row for each of its words.",
)
_NONE_OF_A_WORD = Finding(
    "changed rows",
    "review",
    "None of the weights that it trains belongs to one word, so no row shows a word. Its other "
    "layers read rare words too, which only the membership attack tests.",
)


def without_rows(model: Model) -> Finding | None:
    """The finding on changed rows, for a model that has none to compare."""
    rows = model.word_rows()
    if rows is None:
        return _NO_WORD_ROWS
    return None if rows.shape[1] else _NONE_OF_A_WORD


class Auditor:
    """The checks of one registry, on its own reports."""

    def __init__(self, config: Config, shards: RegistryShards, identifiers: set[str]) -> None:
        """``identifiers`` come from `identifiers_by_registry`."""
        self._config, self._shards = config, shards
        self._word_cases = self._shards.per_word("cases")
        # None if they are unknown.
        self._identifiers = identifiers if identifiers or config.data.identifiers == [] else None

    @cached_property
    def label_cases(self) -> dict[str, Counter[str]]:
        return TASKS[self._config.spec.task].label_cases(self._config.data, self._shards)

    def words(
        self, words: Sequence[str], from_elsewhere: Collection[str], is_fixed: bool = False
    ) -> list[Finding]:
        """``from_elsewhere`` are words that are known not to be there by this registry's doing.

        ``is_fixed`` says that all are by the lists alone, which anyone can compare them with.
        """
        settings, identifiers = self._config.vocabulary, self._identifiers
        listed = on_list(settings.public, words) if settings.public else set()
        allowed = words_in(settings.allow) | named_words(self._config.data)
        public = {
            word for word in words if word in listed or word in allowed or admitted_by_rule(word)
        }
        # The shards are masked, so these cases are those of other patients.
        explained = {
            word
            for word in public
            if self._word_cases[word] >= settings.min_cases or word in from_elsewhere
        }
        names = (
            set().union(*map(words_in, self._config.audit.names))
            if self._config.audit.names
            else None
        )
        showable = {
            word for word in public if identifiers is not None and folded(word) not in identifiers
        }
        return [
            lists.check_provenance(words, listed, allowed, words_in(settings.deny)),
            lists.check_identifiers(words, identifiers, explained, is_fixed),
            lists.check_names(words, names, showable),
        ]

    def subwords(self, entries: Sequence[str]) -> list[Finding]:
        return [lists.check_subwords(entries, self._identifiers or ())] if entries else []

    def labels(self, offered: Mapping[str, Collection[str]], private: bool) -> Finding:
        if private:
            return Finding(
                "labels",
                "pass",
                "The labels come from public code lists, and no case shows among them.",
            )
        least = self._config.audited_label_cases
        return lists.check_labels(offered, self.label_cases, least)

    def changed_rows(self, model: Model, before: Model, private: bool) -> Finding:
        if finding := without_rows(model) or without_rows(before):
            return finding
        after, earlier_rows = model.word_rows(), before.word_rows()
        assert after is not None and earlier_rows is not None
        rows, old = after.cpu().numpy(), earlier_rows.cpu().numpy()
        words = model.terms.vocabulary.words
        earlier = {word: row for row, word in enumerate(before.terms.vocabulary.words)}
        if rows.shape[1] != old.shape[1]:
            raise UserError(
                "The earlier model has other sizes than this one, so it cannot be what this "
                "came from."
            )
        changed = [
            word
            for row, word in enumerate(words)
            if row and (word not in earlier or (rows[row] != old[earlier[word]]).any())
        ]
        if private and len(changed) == np.count_nonzero(rows[1:].any(axis=1)):
            found = f"Noise changed all {len(changed):,} rows, so none stands out."
            return Finding("changed rows", "pass", found)
        return lists.check_changed_rows(
            words[1:], changed, self._word_cases, self._config.vocabulary.min_cases
        )
