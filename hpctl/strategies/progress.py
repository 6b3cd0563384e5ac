"""A leg as a series of turns, the same over MPI and by file.

A cycle's model must visit every registry to be validated, so it rides along with the next cycle.
Only where its loss could end the training or lower the rate does it go round alone. A model is
thus in one place at a time, and no hop is ever trained in vain.
"""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from typing import Any, Literal

from hpctl.config.schema import Train
from hpctl.strategies.routes import Leg
from hpctl.strategies.stopping import Schedule

Action = Literal["train", "validate", "converge", "done"]


@dataclass(frozen=True)
class Turn:
    """Weights go by names, which whoever takes the turns makes up."""

    # converge: a whole leg at one registry. done: the leg is finished, and ``weights`` won.
    action: Action
    registry: str
    leg: Leg
    weights: str | None  # what to start from; None for fresh weights
    schedule: Schedule
    mean: str | None = None  # the average of the weights after earlier hops, if one is kept
    carried: tuple[str | None, ...] = ()  # other weights that later turns may need

    @property
    def needed(self) -> set[str]:
        return {name for name in (self.weights, self.mean, *self.carried) if name}


def share_of_mean(turn: Turn, settings: Train) -> float | None:
    """The weight of a turn's hop in the moving average, if one is kept.

    It never reaches back over more than a quarter of the leg so far, or a short leg would end on
    weights from its start.
    """
    if not settings.average_epochs:
        return None
    hops = turn.leg.hops
    epochs = turn.leg.hop_epochs / len(hops)
    so_far = turn.schedule.epochs + epochs * (hops.index(turn.registry) + 1)
    return -math.expm1(-epochs / min(settings.average_epochs, so_far / 4))


class Progress:
    def __init__(self, leg: Leg, settings: Train, start: str | None = None) -> None:
        self._leg, self._settings = leg, settings
        self.schedule = Schedule(leg.hop_epochs, settings)
        self._current = start
        self._mean: str | None = None
        self._candidate: str | None = None  # while it is being validated
        self.best: str | None = None
        self._turns: list[tuple[Action, str]] = [("train", name) for name in leg.hops]
        self._trained = self._examples = 0  # this cycle's hops so far, and their examples
        self._losses: dict[str, float] = {}

    def state(self) -> dict[str, Any]:
        names = ("current", "mean", "candidate", "turns", "trained", "examples", "losses")
        own = {name: getattr(self, f"_{name}") for name in names}
        return {"schedule": self.schedule.state(), "best": self.best, "cycle": own}

    def restore(self, state: dict[str, Any]) -> None:
        self.schedule.restore(state["schedule"])
        self.best = state["best"]
        for name, value in state["cycle"].items():
            setattr(self, f"_{name}", value)

    @property
    def turn(self) -> Turn:
        if not self._turns:
            return Turn("done", "", self._leg, self.best, copy.copy(self.schedule))
        action, registry = self._turns[0]
        ahead = action == "train" and self._candidate
        return Turn(
            action,
            registry,
            self._leg,
            self._current if action == "train" else self._candidate,
            self.schedule.ahead() if ahead else copy.copy(self.schedule),
            self._mean,
            (self._current, self._candidate, self.best),
        )

    def share_of_mean(self, examples: int) -> float | None:
        """How far the weights after this turn's hop pull the mean towards them, if there is one."""
        if self._leg.federated:
            return examples / (self._examples + examples)
        return share_of_mean(self.turn, self._settings)

    def trained(self, weights: str, mean: str | None = None, examples: int = 0) -> None:
        hops, federated = self._leg.hops, self._leg.federated
        self._turns.pop(0)
        self._current, self._mean = self._current if federated else weights, mean
        self._trained, self._examples = self._trained + 1, self._examples + examples
        if self._trained < len(hops):
            return
        self._candidate, self._trained, self._examples = mean or weights, 0, 0
        if federated:
            self._current, self._mean = mean, None
        riding: list[Action] = ["train"] if self.schedule.next_cycle_is_certain else []
        self._turns = [("validate", hops[-1])]
        for name in hops[:-1]:
            self._turns += [("validate", name), *((action, name) for action in riding)]

    def validated(self, loss: float) -> None:
        self._losses[self._turns.pop(0)[1]] = loss

    @property
    def cycle_is_validated(self) -> bool:
        """Whether `judge` is due. It comes before the turn that may be left of the next cycle."""
        return len(self._losses) == len(self._leg.hops)

    def judge(self) -> bool:
        """End the cycle on the registries' summed loss. Says whether its model is the best yet."""
        hops = self._leg.hops
        is_best = self.schedule.end_cycle(sum(self._losses[name] for name in hops))
        self.best = self._candidate if is_best else self.best
        self._candidate, self._losses = None, {}
        left = () if self.schedule.finished else hops[self._trained :]
        self._turns = [("train", name) for name in left]
        return is_best
