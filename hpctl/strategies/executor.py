"""Running a route over MPI. Every rank walks all of it, and acts where it has a part."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from hpctl.config.schema import Config
from hpctl.config.section import POOLED
from hpctl.errors import UserError
from hpctl.events import EventLog, with_progress
from hpctl.models.base import Model
from hpctl.parallel.gradients import open_gradient_sum
from hpctl.parallel.layout import Layout
from hpctl.parallel.ring import Weights, pass_weights, spread_weights
from hpctl.shards.examples import Examples
from hpctl.strategies.routes import Leg, Route
from hpctl.strategies.stopping import Schedule
from hpctl.training.loop import Trainer, validation_loss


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
class Executor:
    config: Config
    layout: Layout
    backend: str
    log: EventLog
    name: str
    materials: Materials
    threads: int

    def run(self, route: Route) -> Iterator[Trained]:
        """Yield the models that the route keeps, each on one rank."""
        layout = self.layout
        model, holder = None, ""
        for number, leg in enumerate(route.legs):
            arriving = None
            if leg.arrives and number:
                leaving = model.weights(leg.arrives) if model else None
                arriving = pass_weights(layout, leaving, holder, leg.hops[0])
            model, holder = None, leg.hops[-1]
            own = [name for name in leg.hops if name in (POOLED, *layout.own)]
            if not own:
                continue
            model = self.materials.new_model(own[0])
            model.use_threads(self.threads)
            model.adopt(arriving or {})
            schedule = self._train_leg(leg, own, model)
            kept = not route.shared_model or number == len(route.legs) - 1
            if kept and self._speaks_for(leg):
                yield Trained(leg, model, schedule.best_epochs, schedule.best_loss)

    def _speaks_for(self, leg: Leg) -> bool:
        last = leg.hops[-1]
        return self.layout.world.rank == (0 if last == POOLED else self.layout.leader_of(last))

    def _train_leg(self, leg: Leg, own: list[str], model: Model) -> Schedule:
        """Leave the leg's best weights in ``model``, on every rank that took part."""
        settings, examples = self.config.train, self.materials.examples
        group = self.layout.world if own == [POOLED] else self.layout.group
        trainers = {
            name: Trainer(model, examples(model, name, "train"), settings, self.config.seed, name)
            for name in own
        }
        validation = {name: examples(model, name, "val") for name in own}
        for name in own:
            if not (trainers[name].steps_per_epoch and len(validation[name])):
                raise UserError(f"Registry '{name}' has no text to train or to validate on.")
        schedule = Schedule(leg.hop_epochs, settings)
        best: Weights = {}
        with open_gradient_sum(group, self.backend, model.device) as gradient_sum:

            def hop(name: str) -> None:
                steps, start = schedule.steps(trainers[name].steps_per_epoch), time.monotonic()
                shown = with_progress(steps, f"{self.name} at {name}") if group.is_leader else steps
                trainers[name].train(shown, schedule.rate, gradient_sum)
                if group.is_leader:
                    self.log.record(
                        "hop",
                        arm=self.name,
                        registry=name,
                        steps=len(steps),
                        seconds=round(time.monotonic() - start, 3),
                        ranks=group.size,
                        allreduce=self.backend if group.size > 1 else None,
                    )

            while not schedule.finished:
                self._cycle(leg, model, own, hop)
                losses = {name: validation_loss(model, validation[name], group) for name in own}
                if self._judge(leg, losses, schedule):
                    best = model.weights()
        model.adopt(best)
        return schedule

    def _cycle(self, leg: Leg, model: Model, own: list[str], hop: Callable[[str], None]) -> None:
        """Take the model round once. All who took part then hold it, to validate it at home."""
        for name, following in zip(leg.hops, (*leg.hops[1:], None), strict=True):
            if name in own:
                hop(name)
            if following:
                model.adopt(pass_weights(self.layout, model.state_dict(), name, following) or {})
        if len(leg.hops) > 1:
            model.adopt(spread_weights(self.layout, model.state_dict(), leg.hops[-1]))

    def _judge(self, leg: Leg, losses: dict[str, float], schedule: Schedule) -> bool:
        """Sum the registries' losses, and say whether this model is the best so far."""
        if len(leg.hops) > 1:
            losses = {
                name: loss
                for part in self.layout.world.gather(losses)
                for name, loss in part.items()
            }
        total = sum(losses[name] for name in leg.hops)
        is_best = schedule.end_cycle(total)
        title = self.name if len(leg.hops) > 1 else f"{self.name} at {leg.hops[0]}"
        place = f"{title}, epoch {schedule.epochs:g}"
        if not math.isfinite(total):
            raise UserError(
                f"{place}: the loss is not finite. Lower train.optimizer.learning_rate."
            )
        if self._speaks_for(leg):
            self.log.record(
                "validation",
                f"{place}: validation loss {total:.4f}{' (best)' if is_best else ''}",
                arm=self.name,
                epochs=schedule.epochs,
                losses={name: losses[name] for name in leg.hops},
            )
        return is_best
