"""Whose turn it is. Nobody is told: each registry works it out from the route and the signed chain.

Over MPI, all registries validate a cycle's model at once. As a file it must visit them, so it rides
along with the next cycle. Only where its loss could end the training or lower the rate does it go
round alone. No hop is therefore trained that the MPI ring would not train.
"""

from __future__ import annotations

import copy
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from hpctl.config.schema import Train
from hpctl.strategies.routes import Leg, Route
from hpctl.strategies.stopping import Schedule

Entry = Mapping[str, Any]  # of the chain: a finished turn


@dataclass(frozen=True)
class Turn:
    # converge: a whole leg at one registry. done: the route is finished, and ``weights`` won.
    action: Literal["train", "validate", "converge", "done"]
    registry: str
    leg: Leg
    weights: str | None  # the digest of what to start from; None for fresh weights
    schedule: Schedule
    carried: tuple[str | None, ...] = ()  # other weights that later turns may need


def _cycles(leg: Leg, settings: Train) -> Generator[Turn, Entry, Turn]:
    schedule, last = Schedule(leg.hop_epochs, settings), leg.hops[-1]
    current: str | None = None
    best: str | None = None
    trained: Sequence[str] = ()  # those who have already taken this cycle's hop
    while True:
        for name in leg.hops[len(trained) :]:
            current = (yield Turn("train", name, leg, current, copy.copy(schedule), (best,)))[
                "weights"
            ]
        candidate, losses = current, {}
        trained = leg.hops[:-1] if schedule.next_cycle_is_certain else ()
        for name in (last, *leg.hops[:-1]):
            losses[name] = (
                yield Turn("validate", name, leg, candidate, schedule, (best, current))
            )["loss"]
            if name in trained:
                current = (
                    yield Turn("train", name, leg, current, schedule.ahead(), (best, candidate))
                )["weights"]
        if schedule.end_cycle(sum(losses[name] for name in leg.hops)):
            best = candidate
        if schedule.finished:
            return Turn("done", "", leg, best, schedule)


def _turns(route: Route, settings: Train) -> Generator[Turn, Entry, Turn]:
    if len(route.legs) == 1:
        return (yield from _cycles(route.legs[0], settings))
    weights = None
    for leg in route.legs:
        schedule = Schedule(leg.hop_epochs, settings)
        weights = (yield Turn("converge", leg.hops[0], leg, weights, schedule))["weights"]
    return Turn("done", "", leg, weights, schedule)


def turns_along(route: Route, settings: Train, chain: Sequence[Entry]) -> list[Turn]:
    """The turn of each entry and then the next, or as far as the chain follows the route."""
    walk = _turns(route, settings)
    turns = [next(walk)]
    for entry in chain:
        if (entry["action"], entry["registry"]) != (turns[-1].action, turns[-1].registry):
            break
        try:
            turns.append(walk.send(entry))
        except StopIteration as finished:
            turns.append(finished.value)
    return turns


def needed(turn: Turn) -> set[str]:
    """The weights that a bundle must hold for this turn."""
    return {digest for digest in (turn.weights, *turn.carried) if digest}
