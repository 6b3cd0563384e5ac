"""Agreeing on words and labels. Besides weights and losses, these lists are all that travel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from hpctl.config.section import POOLED
from hpctl.corpus.spellings import LabelOffer, agree_labels
from hpctl.models.base import Terms
from hpctl.parallel.group import SharedError
from hpctl.parallel.layout import Layout
from hpctl.problems.base import Problem
from hpctl.shards.reader import RegistryShards
from hpctl.strategies.routes import Route, VocabularyKind
from hpctl.text.public import public_words
from hpctl.text.vocabulary import Vocabulary


def _frequent(counts: Mapping[str, int], least: int) -> list[str]:
    return sorted(word for word, count in counts.items() if count >= least)


class Agreement:
    """Every rank must make the same calls in the same order, since they may exchange lists."""

    def __init__(
        self, problem: Problem, layout: Layout, shards_of: Callable[[str], RegistryShards]
    ) -> None:
        self._problem, self._config = problem, problem.config
        self._layout, self._shards_of = layout, shards_of

    def _exchange(self, offer: Callable[[str], Any]) -> dict[str, Any]:
        """What each registry's leader offers, by registry."""
        led = self._layout.own if self._layout.group.is_leader else []
        shares = self._layout.world.together(lambda: {name: offer(name) for name in led})
        return {name: offered for share in shares for name, offered in share.items()}

    def _own_words(self, registry: str) -> list[str]:
        counts = self._shards_of(registry).per_word("reports")
        return _frequent(counts, self._config.vocabulary.min_reports)

    def _public_words(self, registry: str) -> list[str]:
        settings = self._config.vocabulary
        assert settings.public
        counts = self._shards_of(registry).per_word("cases")
        return sorted(public_words(settings.public, _frequent(counts, settings.min_cases)))

    @cached_property
    def _label_offers(self) -> dict[str, LabelOffer]:
        offers = self._exchange(lambda name: self._problem.training_labels(self._shards_of(name)))
        for task in next(iter(offers.values())):
            if not any(offer[task] for offer in offers.values()):
                raise SharedError(self._problem.no_labels(task))
        return offers

    @cached_property
    def _corpus(self) -> Vocabulary:
        return Vocabulary(_union(self._exchange(self._own_words).values()))

    @cached_property
    def _public_offers(self) -> dict[str, list[str]]:
        return self._exchange(self._public_words)

    @cached_property
    def _pooled(self) -> Vocabulary:
        """For the centralized arm alone, since this shows every word of every registry."""
        counts = self._exchange(lambda name: self._shards_of(name).per_word("reports"))
        pooled = sum(map(Counter, counts.values()), Counter[str]())
        return Vocabulary(_frequent(pooled, self._config.vocabulary.min_reports))

    def vocabularies(self, kind: VocabularyKind) -> dict[str, Vocabulary]:
        """The vocabulary of each registry that this rank plays."""
        if kind == "own":
            return {name: Vocabulary(self._own_words(name)) for name in self._layout.own}
        if kind == "public":
            shared = Vocabulary(_union(self._public_offers.values()), public=True)
        else:
            shared = self._corpus if kind == "corpus" else self._pooled
        return dict.fromkeys([*self._layout.own, POOLED], shared)

    def terms(self, route: Route) -> dict[str, Terms]:
        alone = route.independent and not route.shared_model
        offers = self._label_offers
        return {
            name: Terms(vocabulary, *agree_labels({name: offers[name]} if alone else offers))
            for name, vocabulary in self.vocabularies(route.vocabulary).items()
        }

    def trainable_words(self, kind: VocabularyKind, registry: str) -> set[str] | None:
        """The words that a registry trains on, if not all of the vocabulary.

        The rows that a hop changes show which words a registry has. So under ``public`` it trains
        only on those that it offered, and takes the others' words as unknown.
        """
        return set(self._public_offers[registry]) if kind == "public" else None


def _union(lists: Iterable[list[str]]) -> list[str]:
    return sorted(set().union(*lists))
