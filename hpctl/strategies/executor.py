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
from hpctl.parallel.gradients import GradientSum, open_gradient_sum
from hpctl.parallel.group import Group
from hpctl.parallel.layout import Layout
from hpctl.parallel.ring import Weights, pass_weights, spread_weights
from hpctl.shards.examples import Examples
from hpctl.strategies.routes import Leg, Route
from hpctl.strategies.stopping import Schedule
from hpctl.training.loop import Trainer, validation_loss
from hpctl.training.private import PrivateTrainer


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
class Stop:
    """A model at one registry. A hop is the same whether the model came by MPI or as a file."""

    executor: Executor
    registry: str
    model: Model
    trainer: Trainer
    validation: Examples
    group: Group

    def hop(self, schedule: Schedule, gradient_sum: GradientSum) -> None:
        arm, group = self.executor.name, self.group
        steps, start = schedule.steps(self.trainer.steps_per_epoch), time.monotonic()
        shown = with_progress(steps, f"{arm} at {self.registry}") if group.is_leader else steps
        self.trainer.train(shown, schedule.rate, gradient_sum)
        if group.is_leader:
            self.executor.log.record(
                "hop",
                arm=arm,
                registry=self.registry,
                steps=len(steps),
                seconds=round(time.monotonic() - start, 3),
                ranks=group.size,
                allreduce=self.executor.backend if group.size > 1 else None,
            )

    def validate(self) -> float:
        return validation_loss(self.model, self.validation, self.group)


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
            schedule = self.train_leg(leg, own, model)
            kept = not route.shared_model or number == len(route.legs) - 1
            if kept and self._speaks_for(leg):
                yield Trained(leg, model, schedule.best_epochs, schedule.best_loss)

    def _speaks_for(self, leg: Leg) -> bool:
        last = leg.hops[-1]
        return self.layout.world.rank == (0 if last == POOLED else self.layout.leader_of(last))

    def stop_at(self, registry: str, model: Model, group: Group) -> Stop:
        settings = self.config.train
        training, validation = (
            self.materials.examples(model, registry, split) for split in ("train", "val")
        )
        if not (len(training) and len(validation)):
            raise UserError(f"Registry '{registry}' has no text to train or to validate on.")
        kind = PrivateTrainer if settings.privacy else Trainer
        trainer = kind(model, training, settings, self.config.seed, registry)
        return Stop(self, registry, model, trainer, validation, group)

    def train_leg(self, leg: Leg, own: list[str], model: Model) -> Schedule:
        """Leave the leg's best weights in ``model``, on every rank that took part."""
        group = self.layout.world if own == [POOLED] else self.layout.group
        stops = {name: self.stop_at(name, model, group) for name in own}
        schedule = Schedule(leg.hop_epochs, self.config.train)
        best: Weights = {}
        with open_gradient_sum(group, self.backend, model.device) as gradient_sum:
            while not schedule.finished:
                self._cycle(leg, model, own, lambda name: stops[name].hop(schedule, gradient_sum))
                if self._judge(leg, {name: stops[name].validate() for name in own}, schedule):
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
