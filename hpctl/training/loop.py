"""Training steps and validation, for any model and any number of ranks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hpctl.clock import CLOCK
from hpctl.config.schema import Train
from hpctl.models.base import Model, Scores
from hpctl.parallel.gradients import GradientSum
from hpctl.parallel.group import Group, SharedError
from hpctl.shards.examples import Examples
from hpctl.streams import draw_bits, generator, stream_key
from hpctl.training.optimizers import Stepper
from hpctl.training.prefetch import prefetching

# Fixed, so that the rounding of a score does not depend on the rank count.
_SCORING_BATCH = 128
# Reading a loss makes the host wait for a GPU, so this many are read at once.
_LOSSES_AT_ONCE = 64
_OUT_OF_MEMORY = "out of memory. Lower train.batch_size, job.in_flight or the model's sizes."


class Failed(SharedError):
    """A model cannot be trained further, as every rank of its group knows. Others can."""

    @classmethod
    def not_finite(cls, place: str) -> Failed:
        return cls(f"the loss is not finite {place}. Lower train.optimizer.learning_rate.")

    @classmethod
    @contextmanager
    def on_lack_of_memory(cls) -> Iterator[None]:
        """The caller must tell the group's other ranks."""
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            words = ("out of memory", "can't allocate memory")
            if isinstance(error, MemoryError) or any(each in str(error) for each in words):
                raise cls(_OUT_OF_MEMORY) from None
            raise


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
        # On a CPU, a thread for the input would only take a core from the kernels.
        self._steps_ahead = 0 if model.device.type == "cpu" else 2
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

    def train(
        self,
        steps: Iterable[int],
        rate: float,
        gradient_sum: GradientSum,
        pause: Callable[[], bool] = lambda: False,
    ) -> int:
        """Take these steps, and return how many: fewer, if after one any rank wants to pause.

        A step's number, counted from the first epoch, decides its batch.
        """
        group, taken = gradient_sum.group, 0
        losses: dict[int, Tensor] = {}
        lacks_memory = False

        @contextmanager
        def within_memory() -> Iterator[None]:
            nonlocal lacks_memory
            try:
                with Failed.on_lack_of_memory(), CLOCK.charging("compute"):
                    yield
            except Failed:
                lacks_memory = True

        def agreed(wish: bool) -> bool:
            """Whether any rank has the wish. All fail together if one lacked memory."""
            flags = group.concatenate(np.array([[lacks_memory, wish]], np.uint8)).max(axis=0)
            if flags[0]:
                raise Failed(_OUT_OF_MEMORY)
            return bool(flags[1])

        with prefetching(partial(self._stage, group), self._steps_ahead) as inputs:
            for step in steps:
                for parameter in self._parameters:
                    parameter.grad = None
                with within_memory():
                    losses[step] = self._backward(step, inputs, group)
                with CLOCK.charging("communication"):
                    paused = agreed(pause())
                    gradient_sum(self._parameters)
                with within_memory():
                    self._update(rate)
                taken += 1
                if len(losses) == _LOSSES_AT_ONCE:
                    self._check(losses, group)
                if paused:
                    break
        agreed(False)
        self._check(losses, group)
        return taken

    def _stage(self, group: Group, step: int) -> tuple[Any, int]:
        """This rank's part of a step's batch, as the model takes it, and the whole batch's size."""
        indices, keys = self._draw(step)
        part = np.arange(len(indices))
        if group.size > 1:  # dealt by length, so that no rank waits for another's long reports
            by_length = np.argsort(self._examples.lengths[indices], kind="stable")
            part = by_length[group.rank :: group.size]
        return self._model.stage(self._examples.batch(indices[part], keys[part])), len(indices)

    def _backward(
        self, step: int, inputs: Callable[[int], tuple[Any, int]], group: Group
    ) -> Tensor:
        """Set this rank's part of the step's gradients, and return its loss."""
        with CLOCK.charging("input"):
            staged, size = inputs(step)
        loss = self._model.staged_loss(staged)
        # Dividing by the whole batch's size makes the ranks' gradients add up to its own.
        # `backward` would forget that a sparse gradient is coalesced, which a GPU is slow to redo.
        gradients = torch.autograd.grad(loss / size, self._parameters)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient if gradient.is_sparse else gradient.contiguous()
        return loss.detach()

    def _update(self, rate: float) -> None:
        self.optimizer.step(rate)

    def _check(self, losses: dict[int, Tensor], group: Group) -> None:
        if not losses:
            return
        finite = torch.stack(list(losses.values())).isfinite().cpu().numpy()
        for step, is_finite in zip(
            losses, group.concatenate(finite[None]).min(axis=0), strict=True
        ):
            if not is_finite:
                epoch, place = divmod(step, self.steps_per_epoch)
                name = self._stream[1]
                raise Failed.not_finite(f"at {name}, in step {place + 1} of epoch {epoch + 1}")
        losses.clear()


def scoring_batches(examples: Sized, group: Group) -> Iterator[NDArray[np.int64]]:
    """This rank's consecutive part of the examples, in batches that no rank count changes."""
    starts = range(0, len(examples), _SCORING_BATCH)
    for start in starts[group.share(len(starts))]:
        yield np.arange(start, min(start + _SCORING_BATCH, len(examples)))


@torch.no_grad()
def validation_scores(
    model: Model, examples: Examples, group: Group, most_reports: int | None = None
) -> Scores:
    """On all the examples, or on those of reports at even spaces."""
    chosen, reports = np.arange(len(examples)), np.unique(examples.report_of)
    if most_reports and len(reports) > most_reports:
        sample = reports[np.arange(most_reports) * len(reports) // most_reports]
        chosen = np.flatnonzero(np.isin(examples.report_of, sample))

    def own_share() -> list[list[float]]:
        with Failed.on_lack_of_memory():
            batches = scoring_batches(chosen, group)
            return [model.validation_sums(examples.batch(chosen[each])) for each in batches]

    sums = np.sum([each for share in group.together(own_share) for each in share], axis=0)
    return model.validation_scores(sums.tolist(), len(chosen))
