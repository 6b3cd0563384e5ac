"""Each arm as plain data: a route is a list of legs, and a leg is a cycle of hops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hpctl.config.schema import POOLED, Arm

# own: one registry's words. corpus: the union of those. public: the union of the public ones.
# pooled: the words of all reports counted together.
VocabularyKind = Literal["own", "corpus", "public", "pooled"]


@dataclass(frozen=True)
class Leg:
    """A model goes round ``hops`` until the validation loss, summed over them, stops falling."""

    hops: tuple[str, ...]  # the registries in turn, or POOLED for all data in one place
    hop_epochs: float = 1.0
    arrives: tuple[str, ...] = ()  # the parameter groups taken from the best model of the last leg


@dataclass(frozen=True)
class Route:
    legs: tuple[Leg, ...]
    vocabulary: VocabularyKind
    shared_model: bool  # the last leg's model serves all; otherwise each leg's serves its registry

    @property
    def independent(self) -> bool:
        """Whether nothing travels, so that all groups work at once."""
        return not any(leg.arrives or len(leg.hops) > 1 for leg in self.legs)


def plan_route(arm: Arm, order: Sequence[str], groups: Sequence[str], hop_epochs: float) -> Route:
    """``groups`` are the model's parameter groups, of which the first belongs to the vocabulary."""

    def one_pass(arrives: Sequence[str]) -> tuple[Leg, ...]:
        return (Leg((order[0],)), *(Leg((name,), arrives=tuple(arrives)) for name in order[1:]))

    ring = (Leg(tuple(order), hop_epochs),)
    return {
        "single": Route(one_pass(()), "own", shared_model=False),
        "drop-embeddings": Route(one_pass(groups[1:]), "own", shared_model=False),
        "acyclic-corpus": Route(one_pass(groups), "corpus", shared_model=True),
        "acyclic-public": Route(one_pass(groups), "public", shared_model=True),
        "cyclic-corpus": Route(ring, "corpus", shared_model=True),
        "cyclic-public": Route(ring, "public", shared_model=True),
        "centralized": Route((Leg((POOLED,)),), "pooled", shared_model=True),
    }[arm]
