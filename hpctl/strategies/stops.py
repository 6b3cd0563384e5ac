"""What a flight keeps at one registry: its reports, its optimizer, and perhaps its best weights."""

from __future__ import annotations

import time
from collections.abc import Callable

from hpctl.config.schema import Config
from hpctl.errors import UserError
from hpctl.events import with_progress
from hpctl.models.base import Model, Scores
from hpctl.parallel.gradients import GradientSum
from hpctl.parallel.group import Group
from hpctl.parallel.ring import Weights
from hpctl.strategies.flights import Materials
from hpctl.strategies.stopping import Schedule
from hpctl.training.loop import Trainer, validation_scores
from hpctl.training.private import PrivateTrainer


def blended(mean: Weights | None, weights: Weights, share: float) -> Weights:
    """The mean, moved this share of the way to the weights."""
    if not mean:
        return weights
    return {name: mean[name].to(each.device).lerp(each, share) for name, each in weights.items()}


class Stop:
    """A hop is the same whether the model came by MPI or as a file."""

    def __init__(self, config: Config, materials: Materials, registry: str, model: Model) -> None:
        self.registry, self.model = registry, model
        training, self._validation = (
            materials.examples(model, registry, split) for split in ("train", "val")
        )
        if not (len(training) and len(self._validation)):
            raise UserError(f"Registry '{registry}' has no text to train or to validate on.")
        kind = PrivateTrainer if config.train.privacy else Trainer
        self.trainer = kind(model, training, config.train, config.seed, registry)
        # Under differential privacy not even the count of reports may weigh in.
        self.examples = 1 if config.train.privacy else len(training)
        self.best: Weights = {}

    def hop(
        self,
        schedule: Schedule,
        gradient_sum: GradientSum,
        arm: str,
        record: Callable[..., None],
        first: int | None = None,
        pause: Callable[[], bool] = lambda: False,
    ) -> int | None:
        """Take the hop, or its rest from step ``first``. If paused, returns the next step."""
        group, start = gradient_sum.group, time.monotonic()
        steps = schedule.steps(self.trainer.steps_per_epoch)
        steps = steps if first is None else range(first, steps.stop)
        shown = with_progress(steps, f"{arm} at {self.registry}") if group.is_leader else steps
        taken = self.trainer.train(shown, schedule.rate, gradient_sum, pause)
        seconds = round(time.monotonic() - start, 3)
        if group.is_leader:
            record("hop", registry=self.registry, steps=taken, seconds=seconds, ranks=group.size)
        return steps[taken] if taken < len(steps) else None

    def validate(self, group: Group) -> Scores:
        return validation_scores(self.model, self._validation, group)
