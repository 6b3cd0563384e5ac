"""Training steps and validation, for any model and any number of ranks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sized

import numpy as np
import torch
from numpy.typing import NDArray

from hpctl.config.schema import Train
from hpctl.models.base import Model
from hpctl.parallel.gradients import GradientSum
from hpctl.parallel.group import Group
from hpctl.shards.examples import Examples
from hpctl.streams import draw_bits, generator, stream_key
from hpctl.training.optimizers import Stepper

# Fixed, so that the rounding of a score does not depend on the rank count.
_SCORING_BATCH = 128


class Trainer:
    """One registry's training of one model. Its optimizer's state never leaves the registry."""

    def __init__(
        self, model: Model, examples: Examples, settings: Train, seed: int, name: str
    ) -> None:
        self._model = model
        self._examples = examples
        self._batch_size = settings.batch_size
        self._stream = (seed, name)
        self._parameters = list(model.parameters())
        self.optimizer = Stepper(self._parameters, settings.optimizer)
        self._epoch, self._order = -1, np.arange(0)
        self.steps_per_epoch = math.ceil(len(examples) / settings.batch_size)

    def _draw(self, step: int) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
        """The examples of a step, for the whole group, and each one's random key."""
        epoch, place = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch = epoch
            self._order = generator(*self._stream, "order", epoch).permutation(len(self._examples))
        indices = self._order[place * self._batch_size : (place + 1) * self._batch_size]
        key = np.array([stream_key(*self._stream, "examples", epoch)], np.uint64)
        return indices, draw_bits(key, indices)

    def train(self, steps: Iterable[int], rate: float, gradient_sum: GradientSum) -> None:
        """Take these steps. A step's number, counted from the first epoch, decides its batch."""
        for step in steps:
            for parameter in self._parameters:
                parameter.grad = None
            self._set_gradients(step, gradient_sum)
            self.optimizer.step(rate)

    def _set_gradients(self, step: int, gradient_sum: GradientSum) -> None:
        indices, keys = self._draw(step)
        part = gradient_sum.group.share(len(indices))
        loss = self._model.loss(self._examples.batch(indices[part], keys[part]))
        # Dividing by the whole batch's size makes the ranks' gradients add up to its own.
        (loss / len(indices)).backward()
        gradient_sum(self._parameters)


def scoring_batches(examples: Sized, group: Group) -> Iterator[NDArray[np.int64]]:
    """This rank's consecutive part of the examples, in batches that no rank count changes."""
    starts = range(0, len(examples), _SCORING_BATCH)
    for start in starts[group.share(len(starts))]:
        yield np.arange(start, min(start + _SCORING_BATCH, len(examples)))


@torch.no_grad()
def validation_loss(model: Model, examples: Examples, group: Group) -> float:
    own = [
        model.validation_sums(examples.batch(indices))
        for indices in scoring_batches(examples, group)
    ]
    sums = np.sum([each for share in group.gather(own) for each in share], axis=0)
    return model.validation_scores(sums.tolist(), len(examples))["loss"]
