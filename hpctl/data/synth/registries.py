"""What sets registries apart: size, case mix and house style."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from hpctl.data.synth.dice import Dice, Urn
from hpctl.data.synth.histologies import Morphology
from hpctl.data.synth.sites import SITES, Site, Subsite

T = TypeVar("T")

_NAMES = ("north", "south", "east", "west")
_CASES_PER_ROUND = (7, 6, 5, 4)


@dataclass(frozen=True)
class CaseMix:
    sites: Urn[Site]
    subsites: dict[str, Urn[Subsite]]  # by site code, as are the morphologies
    morphologies: dict[str, Urn[Morphology]]


@dataclass(frozen=True)
class HouseStyle:
    dialect: int  # which of several wordings is the usual one
    loyalty: float  # how often the usual wording is taken without a thought
    typo_rate: float
    diagnosis_first: bool
    capitals: bool

    def usual(self, wordings: Sequence[T]) -> T:
        return wordings[self.dialect % len(wordings)]

    def say(self, wordings: Sequence[T], dice: Dice) -> T:
        return self.usual(wordings) if dice.chance(self.loyalty) else dice.pick(wordings)


@dataclass(frozen=True)
class Registry:
    name: str
    mix: CaseMix
    style: HouseStyle


def make_rota(registries: int) -> list[Registry]:
    """The order in which registries take cases, to be repeated.

    Taking turns, where a draw might starve one, gives each its share of even a tiny corpus.
    """
    members = [_make_registry(index) for index in range(registries)]
    return [
        registry
        for turn in range(max(_CASES_PER_ROUND))
        for index, registry in enumerate(members)
        if turn < _CASES_PER_ROUND[index % len(_CASES_PER_ROUND)]
    ]


def _make_registry(index: int) -> Registry:
    # Not keyed by the seed: two seeds give new cases from the same registries, so a model trained
    # on one corpus can be tried on another.
    dice = Dice("registry", index)
    mix = CaseMix(
        _long_tail(SITES, 1, dice),
        {site.code: _long_tail(site.subsites, 1, dice) for site in SITES},
        {site.code: _long_tail(site.morphologies, 2, dice) for site in SITES},
    )
    style = HouseStyle(
        dialect=index,
        loyalty=0.45 + 0.25 * dice.uniform(),
        typo_rate=0.01 + 0.04 * dice.uniform(),
        diagnosis_first=index % 2 == 1,
        capitals=index % 3 == 2,
    )
    return Registry(_NAMES[index] if index < len(_NAMES) else f"registry-{index + 1}", mix, style)


def _long_tail(choices: Sequence[T], exponent: int, dice: Dice) -> Urn[T]:
    """Zipf weights, each moved by up to half so that no two registries see the same mix."""
    # The offset keeps the second choice in sight of the first under the steeper exponent.
    ranks = range(exponent, exponent + len(choices))
    return Urn(choices, [(0.5 + dice.uniform()) / rank**exponent for rank in ranks])
