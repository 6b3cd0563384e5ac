"""A model on its way along a route: what is fixed about it, and what travels."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from hpctl.config.schema import Config
from hpctl.models.base import Model, Scores
from hpctl.parallel.ring import Weights
from hpctl.shards.examples import Examples
from hpctl.strategies.progress import Progress, Turn
from hpctl.strategies.routes import Leg, Route

START = "start"


class Materials(Protocol):
    """What a rank has to train with. It is asked only about registries that it plays."""

    def new_model(self, registry: str) -> Model:
        """With what arrives from the route's parent, if it has one."""

    def examples(self, model: Model, registry: str, split: str) -> Examples: ...


@dataclass(frozen=True)
class Trained:
    """The best model of a leg."""

    leg: Leg
    model: Model
    epochs: float
    validation_loss: float


@dataclass(frozen=True)
class Flight:
    name: str
    digest: str  # of all that decides its models
    config: Config
    route: Route
    materials: Materials
    folder: Path  # for its checkpoints
    # Called with each model that the route keeps, on one rank.
    keep: Callable[[Trained], None]
    # Called on every rank at its end, with why it did not finish, if it did not.
    land: Callable[[str | None], None]
    # Asked on one rank after each cycle, with the leg's number, its epochs and the scores.
    goes_on: Callable[[int, float, Mapping[str, Scores]], bool] = lambda *_: True
    traced_reports: int = 0  # how many of each registry's score the model after every hop
    start: Weights = field(default_factory=dict)  # for its first leg, in place of fresh ones
    quiet: bool = False


@dataclass
class Baton:
    """The right to take a flight's next turn. Legs that run side by side each have one."""

    flight: Flight
    leg: int
    progress: Progress
    weights: dict[str, Weights]  # by the names that the turns use; the best stay behind
    hops: int = 0  # taken so far, in all legs
    step: int | None = None  # the next, if a hop was left halfway
    scores: dict[str, Scores] = field(default_factory=dict)  # of the cycle being validated

    @classmethod
    def starting(cls, flight: Flight, leg: int, arriving: Weights, hops: int = 0) -> Baton:
        progress = Progress(flight.route.legs[leg], flight.config.train, START)
        return cls(flight, leg, progress, {START: arriving}, hops)

    @classmethod
    def restored(cls, flight: Flight, state: dict[str, Any], weights: dict[str, Weights]) -> Baton:
        baton = cls.starting(flight, state["leg"], {}, state["hops"])
        baton.progress.restore(state["progress"])
        baton.weights, baton.step, baton.scores = weights, state["step"], state["scores"]
        return baton

    def state(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("leg", "hops", "step", "scores")}
        return {**own, "progress": self.progress.state()}

    @property
    def turn(self) -> Turn:
        return self.progress.turn
