"""Whose turn it is. Each registry works it out from the route and the signed chain."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from typing import Any

from hpctl.config.schema import Train
from hpctl.strategies.progress import Progress, Turn
from hpctl.strategies.routes import Route
from hpctl.strategies.stopping import Schedule

Entry = Mapping[str, Any]  # of the chain: a finished turn


def _cycles(progress: Progress) -> Generator[Turn, Entry, Turn]:
    while (turn := progress.turn).action != "done":
        entry = yield turn
        if turn.action == "train":
            progress.trained(entry["weights"], entry.get("mean"))
        else:
            progress.validated(entry["loss"])
            if progress.cycle_is_validated:
                progress.judge()
    return turn


def _turns(route: Route, settings: Train) -> Generator[Turn, Entry, Turn]:
    if len(route.legs) == 1:
        return (yield from _cycles(Progress(route.legs[0], settings)))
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
