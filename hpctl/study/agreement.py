"""Agreeing on words and labels. Besides weights and sums, these lists are all that travel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypedDict

from hpctl.config.section import POOLED
from hpctl.corpus.codes import read_code_list
from hpctl.corpus.spellings import LabelOffer, agree_labels
from hpctl.models.base import Terms
from hpctl.parallel.group import SharedError
from hpctl.parallel.layout import Layout
from hpctl.problems.base import Problem
from hpctl.shards.reader import RegistryShards
from hpctl.strategies.routes import Route, VocabularyKind
from hpctl.text.public import fixed_words, listed_words, public_words
from hpctl.text.vocabulary import Vocabulary


class Offer(TypedDict):
    """All that a registry tells the others before training."""

    words: list[str]
    labels: LabelOffer


def words_in(path: Path | None) -> set[str]:
    return set(listed_words(path)) if path else set()


class Agreement:
    """Every rank must make the same calls in the same order, since they may exchange lists.

    Registries that share no job give the ``offers`` that they exchanged as files.
    """

    def __init__(
        self,
        problem: Problem,
        layout: Layout,
        shards_of: Callable[[str], RegistryShards],
        offers: Mapping[str, Offer] | None = None,
    ) -> None:
        self._problem, self._settings = problem, problem.config.vocabulary
        self._layout, self._shards_of, self._given = layout, shards_of, offers
        self._offers = cache(self._exchange_offers)

    def _exchange(self, offer: Callable[[str], Any]) -> dict[str, Any]:
        """What each registry's leader offers, by registry."""
        led = self._layout.own if self._layout.group.is_leader else []
        shares = self._layout.world.together(lambda: {name: offer(name) for name in led})
        return {name: offered for share in shares for name, offered in share.items()}

    @cached_property
    def _denied(self) -> set[str]:
        return words_in(self._settings.deny)

    def _frequent(self, counts: Mapping[str, int], least: int) -> list[str]:
        return sorted(
            word for word, count in counts.items() if count >= least and word not in self._denied
        )

    def _own_words(self, registry: str) -> list[str]:
        return self._frequent(
            self._shards_of(registry).per_word("reports"), self._settings.min_reports
        )

    def _common_words(self, registry: str) -> list[str]:
        return self._frequent(self._shards_of(registry).per_word("cases"), self._settings.min_cases)

    def _own_labels(self, registry: str) -> LabelOffer:
        config, shards = self._problem.config, self._shards_of(registry)
        if config.train.privacy:
            lists = {
                task: read_code_list(config.data.code_lists[task], task)
                for task in config.data.tasks
            }
            return {task: {code: code for code in sorted(codes)} for task, codes in lists.items()}
        cases, least = self._problem.label_cases(shards), self._settings.min_label_cases
        return {
            task: {label: spelt for label, spelt in labels.items() if cases[task][label] >= least}
            for task, labels in self._problem.training_labels(shards).items()
        }

    def offer(self, kind: VocabularyKind, registry: str) -> Offer:
        words = self._own_words(registry) if kind == "corpus" else []
        if kind == "public":
            assert self._settings.public
            common = set(self._common_words(registry))
            words = sorted(
                public_words(self._settings.public, common)
                | common & words_in(self._settings.allow)
            )
        return {"words": words, "labels": self._own_labels(registry)}

    def _exchange_offers(self, kind: VocabularyKind) -> Mapping[str, Offer]:
        offers = self._given or self._exchange(lambda name: self.offer(kind, name))
        for task in next(iter(offers.values()))["labels"]:
            if not any(offer["labels"][task] for offer in offers.values()):
                rare = " Or none is in vocabulary.min_label_cases cases." * (
                    self._settings.min_label_cases > 1
                )
                raise SharedError(self._problem.no_labels(task) + rare)
        return dict(sorted(offers.items()))

    def _shared_words(self, kind: VocabularyKind) -> Iterable[str]:
        settings = self._settings
        if kind == "fixed":
            assert settings.public
            return (
                fixed_words(settings.public, settings.fixed_words) | words_in(settings.allow)
            ) - self._denied
        if (
            kind == "pooled"
        ):  # for the centralized arm alone, since it shows every word of every registry
            counts = self._exchange(lambda name: self._shards_of(name).per_word("reports"))
            return self._frequent(
                sum(map(Counter, counts.values()), Counter[str]()), settings.min_reports
            )
        return [word for offer in self._offers(kind).values() for word in offer["words"]]

    def vocabularies(self, kind: VocabularyKind) -> dict[str, Vocabulary]:
        """The vocabulary of each registry that this rank plays."""
        if kind == "own":
            return {name: Vocabulary(self._own_words(name)) for name in self._layout.own}
        shared = Vocabulary(self._shared_words(kind), public=kind in ("public", "fixed"))
        return dict.fromkeys([*self._layout.own, POOLED], shared)

    def terms(self, route: Route) -> dict[str, Terms]:
        alone = route.independent and not route.shared_model
        offers = {name: offer["labels"] for name, offer in self._offers(route.vocabulary).items()}
        return {
            name: Terms(vocabulary, *agree_labels({name: offers[name]} if alone else offers))
            for name, vocabulary in self.vocabularies(route.vocabulary).items()
        }

    def trainable_words(self, kind: VocabularyKind, registry: str) -> set[str] | None:
        """The words that a registry trains on, if not all of the vocabulary.

        The rows that a hop changes show which words a registry has, so it takes its rare words as
        unknown. Under differential privacy noise hides them instead, and this rule must not apply:
        by it, one case could change the input of all others.
        """
        if kind not in ("public", "fixed") or self._problem.config.train.privacy:
            return None
        return set(self._common_words(registry))

    def trainable_labels(self, kind: VocabularyKind, registry: str) -> LabelOffer | None:
        """Only those that it offered, since a label's weights rise only where it has a case."""
        return None if registry == POOLED else self._offers(kind)[registry]["labels"]


def inherited_terms(own: Terms, parent: Terms, with_labels: bool) -> Terms:
    """A fine-tuned model keeps its parent's words, and on request its labels, beside its own."""
    public = own.vocabulary.public and parent.vocabulary.public
    vocabulary = Vocabulary([*own.vocabulary.words, *parent.vocabulary.words], public)
    if not with_labels:
        return Terms(vocabulary, own.labels, own.spellings)
    offers: dict[str, LabelOffer] = {}
    for terms in (parent, own):
        for registry, spelt in terms.spellings.items():
            offer = offers.setdefault(registry, {task: {} for task in own.labels})
            for task in offer.keys() & spelt.keys():
                offer[task] |= zip(terms.labels[task], spelt[task], strict=True)
    return Terms(vocabulary, *agree_labels(offers))
