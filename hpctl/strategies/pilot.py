"""One group's part in one flight: taking its turns."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hpctl.clock import CLOCK
from hpctl.config.section import POOLED
from hpctl.events import EventLog
from hpctl.models.base import Model
from hpctl.parallel.gradients import GradientSum
from hpctl.parallel.ring import Weights
from hpctl.shards.examples import Examples
from hpctl.strategies.flights import Baton, Flight, Trained
from hpctl.strategies.progress import Turn
from hpctl.strategies.stops import Stop, blended
from hpctl.training.loop import Failed, validation_scores

PRUNED = "pruned"
_HALFWAY = "halfway"


@dataclass(frozen=True)
class Probe:
    """The weights after a hop, which every registry scores for the record."""

    flight: Flight
    hop: int
    trained_at: str
    weights: Weights


class Pilot:
    """Every rank of the group makes the same calls, and holds the same weights."""

    def __init__(
        self, flight: Flight, own: Sequence[str], gradient_sum: GradientSum, log: EventLog
    ) -> None:
        self.flight, self._own, self._gradient_sum, self._log = flight, own, gradient_sum, log
        self._group = gradient_sum.group
        self.stops: dict[int, dict[str, Stop]] = {}  # by leg and registry
        self._probed: tuple[Model, dict[str, Examples]] | None = None
        self.seconds = 0.0

    def _record(self, event: str, message: str | None = None, **fields: object) -> None:
        if self._group.is_leader:
            flight = self.flight
            said = None if flight.quiet else message
            self._log.record(event, said, arm=flight.name, model=flight.digest[:12], **fields)

    def stops_of(self, leg: int) -> dict[str, Stop]:
        """The registries of a leg share one model here, since they never work at once."""
        flight = self.flight

        def make() -> dict[str, Stop]:
            names = [name for name in flight.route.legs[leg].hops if name in (POOLED, *self._own)]
            with Failed.on_lack_of_memory():
                model = flight.materials.new_model(names[0])
                return {name: Stop(flight.config, flight.materials, name, model) for name in names}

        if leg not in self.stops:
            with CLOCK.charging("input"):
                self.stops[leg] = self._group.each(make)
        return self.stops[leg]

    def take(
        self, baton: Baton, threads: int, pause: Callable[[], bool]
    ) -> tuple[Baton | None, Probe | None]:
        """Take the baton's turn, or part of it. Returns what goes on, and what others may score."""
        turn, probe = baton.turn, None
        stop = self.stops_of(baton.leg)[turn.registry]
        stop.model.use_threads(threads)
        assert turn.weights
        if baton.step is not None:
            stop.model.adopt(baton.weights.pop(_HALFWAY))
        else:
            stop.model.adopt(baton.weights.get(turn.weights, {}))
            if turn.leg.federated and not baton.hops:  # every registry begins with these
                baton.weights[turn.weights] = stop.model.weights()
        if turn.action == "train":
            self._train(baton, turn, stop, pause)
            if baton.step is not None:
                return baton, None
            if self.flight.traced_reports:
                probe = Probe(
                    self.flight, baton.hops, turn.registry, baton.weights[str(baton.hops)]
                )
        else:
            self._validate(baton, turn, stop)
        following = baton.turn
        if following.action == "done":
            return self._end_leg(baton, stop), probe
        # The best weights stay where the cycle ends, which is where the leg will.
        held = {following.weights, following.mean, *following.carried[:2]}
        baton.weights = {name: each for name, each in baton.weights.items() if name in held}
        return baton, probe

    def _train(self, baton: Baton, turn: Turn, stop: Stop, pause: Callable[[], bool]) -> None:
        baton.step = stop.hop(
            turn.schedule, self._gradient_sum, self.flight.name, self._record, baton.step, pause
        )
        weights = stop.model.weights()
        if baton.step is not None:
            baton.weights[_HALFWAY] = weights
            return
        baton.hops += 1
        baton.weights[str(baton.hops)], mean = weights, None
        if share := baton.progress.share_of_mean(stop.examples):
            mean = f"mean-{baton.hops}"
            baton.weights[mean] = blended(baton.weights.get(turn.mean or ""), weights, share)
        baton.progress.trained(str(baton.hops), mean, stop.examples)

    def _validate(self, baton: Baton, turn: Turn, stop: Stop) -> None:
        progress, hops = baton.progress, turn.leg.hops
        scores = baton.scores[turn.registry] = stop.validate(self._group)
        epochs = turn.schedule.ahead().epochs
        if not math.isfinite(scores["loss"]):
            raise Failed.not_finite(f"at {turn.registry}, validating epoch {epochs:g}")
        progress.validated(scores["loss"])
        if not progress.cycle_is_validated:
            return
        assert turn.weights
        is_best = progress.judge()
        stop.best = baton.weights[turn.weights] if is_best else stop.best
        by_registry, baton.scores = {name: baton.scores[name] for name in hops}, {}
        title = self.flight.name if len(hops) > 1 else f"{self.flight.name} at {hops[0]}"
        total = sum(each["loss"] for each in by_registry.values())
        self._record(
            "validation",
            f"{title}, epoch {epochs:g}: validation loss {total:.4f}{' (best)' * is_best}"
            if is_whole(epochs, turn.leg.hop_epochs)
            else None,
            leg=baton.leg,
            hop=int(turn.weights.removeprefix("mean-")),
            epochs=epochs,
            scores=by_registry,
        )
        if not self._group.from_leader(lambda: self.flight.goes_on(baton.leg, epochs, by_registry)):
            raise Failed(PRUNED)

    def _end_leg(self, baton: Baton, stop: Stop) -> Baton | None:
        flight, turn, following = self.flight, baton.turn, baton.leg + 1
        route, schedule = flight.route, turn.schedule
        stop.model.adopt(stop.best)
        del self.stops[baton.leg]
        is_last = following == len(route.legs)
        if is_last or not route.shared_model:
            trained = Trained(turn.leg, stop.model, schedule.best_epochs, schedule.best_loss)
            with CLOCK.charging("input"):
                self._group.from_leader(lambda: flight.keep(trained))
        if is_last or route.independent:
            return None
        leaving = stop.model.weights(route.legs[following].arrives)
        return Baton.starting(flight, following, leaving, baton.hops)

    def score(self, probe: Probe, threads: int) -> None:
        materials = self.flight.materials
        if not self._probed:
            model = materials.new_model(self._own[0])
            self._probed = (
                model,
                {name: materials.examples(model, name, "val") for name in self._own},
            )
        model, examples = self._probed
        model.use_threads(threads)
        model.adopt(probe.weights)
        scores = {
            name: validation_scores(model, each, self._group, self.flight.traced_reports)
            for name, each in examples.items()
            if len(each)
        }
        self._record("trace", hop=probe.hop, trained_at=probe.trained_at, scores=scores)


def is_whole(epochs: float, hop_epochs: float) -> bool:
    """Whether the cycle that ends here completed an epoch."""
    return math.floor(epochs + 1e-9) > math.floor(epochs - hop_epochs + 1e-9)
