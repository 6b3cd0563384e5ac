"""Each arm as plain data: a route is a list of legs, and a leg is a cycle of hops."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from hpctl.config.schema import Config, Transfer
from hpctl.config.section import POOLED
from hpctl.streams import generator

# own: one registry's words. corpus: the union of those. public: the union of the public ones.
# fixed: from public text alone. pooled: the words of all reports counted together.
VocabularyKind = Literal["own", "corpus", "public", "fixed", "pooled"]


@dataclass(frozen=True)
class Leg:
    """A model goes round ``hops`` until the validation loss, summed over them, stops falling."""

    hops: tuple[str, ...]  # the registries in turn, or POOLED for all data in one place
    hop_epochs: float = 1.0
    arrives: tuple[str, ...] = ()  # the layers taken from the last leg, or the parent
    federated: bool = False  # each hop begins with the cycle's weights, and it ends on their mean


@dataclass(frozen=True)
class Route:
    legs: tuple[Leg, ...]
    vocabulary: VocabularyKind
    shared_model: bool  # the last leg's model serves all; otherwise each leg's serves its registry
    # The arm whose model comes before the first leg, trained once for many.
    parent: str | None = None
    percent: int = 100  # of the training cases
    tested_at: tuple[str, ...] | None = None  # if not at every registry
    # Another method, fitted at each leg's registry in place of the model.
    baseline: str | None = None
    changes: Mapping[str, object] = field(default_factory=dict)  # to the model's settings
    variant_of: str | None = None  # the arm that this repeats, with another seed or order
    seed_shift: int = 0
    chosen_from: tuple[str, ...] = ()  # it is not trained, but takes the best of these arms' models

    @property
    def is_trained(self) -> bool:
        return not (self.baseline or self.chosen_from)

    @property
    def pooled(self) -> bool:
        return self.legs[0].hops == (POOLED,)

    @property
    def home(self) -> str | None:
        """The one registry of an experiment's route, which then takes a single rank."""
        first = self.legs[0].hops[0]
        return first if self.tested_at and not self.baseline else None

    @property
    def independent(self) -> bool:
        """Whether nothing travels, so that all groups work at once."""
        return not any(leg.arrives or len(leg.hops) > 1 for leg in self.legs)


def _study_routes(config: Config, order: Sequence[str]) -> dict[str, Route]:
    model = config.model

    def one_pass(arrives: tuple[str, ...]) -> tuple[Leg, ...]:
        return (Leg((order[0],)), *(Leg((name,), arrives=arrives) for name in order[1:]))

    ring, single = (
        (Leg(tuple(order), config.train.hop_epochs),),
        Route(one_pass(()), "own", shared_model=False),
    )
    return {
        "single": single,
        "drop-embeddings": Route(one_pass(model.LAYERS[1:]), "own", shared_model=False),
        "acyclic-corpus": Route(one_pass(model.LAYERS), "corpus", shared_model=True),
        "acyclic-public": Route(one_pass(model.LAYERS), "public", shared_model=True),
        "cyclic-corpus": Route(ring, "corpus", shared_model=True),
        "cyclic-public": Route(ring, "public", shared_model=True),
        "acyclic-fixed": Route(one_pass(model.LAYERS), "fixed", shared_model=True),
        "cyclic-fixed": Route(ring, "fixed", shared_model=True),
        "fedavg": Route(
            (replace(ring[0], federated=True),),
            "public" if config.vocabulary.public else "corpus",
            shared_model=True,
        ),
        "centralized": Route((Leg((POOLED,)),), "pooled", shared_model=True),
        **{name: replace(single, baseline=name) for name in model.BASELINES},
        "tfidf-svm": Route((Leg((POOLED,)),), "pooled", shared_model=True, baseline="tfidf-svm"),
        **{name: replace(single, changes=changes) for name, changes in model.VARIANTS.items()},
    }


def source_arm(registry: str) -> str:
    return f"from-{registry}"


def curve_arms(config: Config, transfer: Transfer) -> dict[str, dict[int, str]]:
    """For each curve of a transfer experiment, the arm at each percent."""
    model = config.model
    curves = [f"transfer-{layer}" for layer in transfer.layers or model.LAYERS[model.FIRST_CUT :]]
    if transfer.baselines:
        curves += filter(None, ["no-transfer", model.CURVE_BASELINE])
    return {
        curve: {percent: f"{curve}-{percent}" for percent in transfer.percents} for curve in curves
    }


def _experiment_routes(config: Config, order: Sequence[str]) -> dict[str, Route]:
    transfer, layers = config.study.transfer, config.model.LAYERS

    def at(registry: str, tested_at: Sequence[str], arrives: tuple[str, ...] = ()) -> Route:
        # These models visit other registries, so they keep to public words if there is a list.
        words: VocabularyKind = "public" if config.vocabulary.public else "own"
        return Route(
            (Leg((registry,), arrives=arrives),),
            words,
            shared_model=True,
            tested_at=tuple(tested_at),
        )

    routes = {source_arm(name): at(name, order) for name in order if config.study.matrix}
    if not transfer:
        return routes
    source, target = transfer.source, transfer.target
    routes.setdefault(source_arm(source), at(source, (source, target)))
    for curve, arms in curve_arms(config, transfer).items():
        if curve.startswith("transfer-"):
            arrives = layers[: layers.index(curve.removeprefix("transfer-")) + 1]
            route = replace(at(target, (source, target), arrives), parent=source_arm(source))
        else:
            route = replace(
                at(target, (target,)), baseline=None if curve == "no-transfer" else curve
            )
        routes |= {arm: replace(route, percent=percent) for percent, arm in arms.items()}
    return routes


def _orders(config: Config, first: Sequence[str]) -> list[tuple[str, ...]]:
    """The config's order, and others at random."""
    orders, random = {tuple(first): None}, generator(config.seed, "orders")
    while len(orders) < min(config.study.orders, math.factorial(len(first))):
        orders[tuple(first[k] for k in random.permutation(len(first)))] = None
    return list(orders)


def _repeats(config: Config, arm: str, order: Sequence[str]) -> Iterator[tuple[str, Route]]:
    """An arm, and after it its variants."""
    orders = _orders(config, order) if arm.startswith("acyclic-") else [tuple(order)]
    routes = [_study_routes(config, each)[arm] for each in orders]
    for shift in range(1 if routes[0].baseline else config.study.seeds):
        name = f"{arm}.seed-{config.seed + shift}" if shift else arm
        tried = {
            f"{name}.order-{number}": replace(route, variant_of=arm, seed_shift=shift)
            for number, route in enumerate(routes, 1)
            if len(routes) > 1
        }
        variant_of = arm if shift else None
        yield (
            name,
            replace(routes[0], variant_of=variant_of, seed_shift=shift, chosen_from=(*tried,)),
        )
        yield from tried.items()


def families(routes: Mapping[str, Route]) -> dict[tuple[str, str], list[str]]:
    """For each arm, its runs with each seed, and its first seed's runs in each order."""
    found: dict[tuple[str, str], list[str]] = {}
    tried = {name for each in routes.values() for name in each.chosen_from}
    for arm, route in routes.items():
        if not route.variant_of:
            seeds = [name for name in routes.keys() - tried if routes[name].variant_of == arm]
            found |= {(arm, "seeds"): [arm, *seeds], (arm, "orders"): list(route.chosen_from)}
    return found


def plan_routes(config: Config, registries: Sequence[str]) -> dict[str, Route]:
    """Each arm's route. A parent comes before the arms that start from it."""
    order = config.train.order or registries
    study = {name: route for arm in config.arms for name, route in _repeats(config, arm, order)}
    return study | _experiment_routes(config, order)
