"""A plain module with its modes, its random stream and its padded input taken care of."""

from __future__ import annotations

import re
import traceback
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from hpctl.config.models import ClassifierSettings
from hpctl.data.shards.batch import Batch
from hpctl.errors import UserError
from hpctl.models.base import AxisNames, ClassifierModel, Shapes, Terms, seeded, shapes_of
from hpctl.models.plain.axes import Axes
from hpctl.streams import stream_key

# Outside training a batch is cut into parts of this many reports, which bounds its memory.
_REPORTS_AT_ONCE = 32
_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[2])
_IMPORTING = re.compile(r"\b(importlib|pkgutil)\b")


class PlainSettings(ClassifierSettings):
    """The `model` section of a classifier that is a plain module."""

    @abstractmethod
    def network(self, words: int, classes: list[int]) -> nn.Module:
        """A module whose ``forward(tokens, lengths)`` gives a tensor of logits for each task."""

    @property
    def title(self) -> str:
        """What messages call the module."""
        return self.name


class Inputs(NamedTuple):
    """A batch as the module takes it."""

    parts: list[tuple[Tensor, Tensor]]  # tokens, [reports, longest], and lengths
    key: int | None  # of torch's random stream, in training


def explained(error: Exception) -> str:
    """An error of the user's code, with the last line of theirs that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        f" ({Path(frame.filename).name}, line {frame.lineno})"
        for frame in frames
        if not any(map(Path(frame.filename).is_relative_to, _LIBRARIES))
        and not _IMPORTING.search(frame.filename)
    ]
    return f"{type(error).__name__}: {str(error).rstrip('.')}{own[-1] if own else ''}"


def _built(settings: PlainSettings, words: int, classes: list[int], seed: int) -> nn.Module:
    try:
        with seeded(stream_key(seed, "weights"), torch.device("cpu")), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Initializing zero-element")  # a task with no labels
            network = settings.network(words, list(classes))
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"model: {settings.title} cannot be built from (words, classes, **settings): "
            f"{explained(error)}."
        ) from None
    if not isinstance(network, nn.Module):
        raise UserError(f"model: {settings.title} must give a torch.nn.Module.")
    return network


def _sizes(terms: Terms) -> tuple[int, list[int]]:
    return len(terms.vocabulary), [len(labels) for labels in terms.labels.values()]


def _fault_of_output(logits: object, reports: int, classes: list[int]) -> str | None:
    if not isinstance(logits, list | tuple):
        found = f"a {type(logits).__name__}"
    elif not all(isinstance(each, Tensor) and each.is_floating_point() for each in logits):
        found = "a list of other things"
    elif (shapes := [tuple(each.shape) for each in logits]) != [(reports, n) for n in classes]:
        found = f"the shapes {shapes}"
    else:
        return None
    return (
        "must return a list with one float tensor of [reports, classes] for each task. For "
        f"reports={reports} and classes={classes} it gave {found}"
    )


class PlainClassifier(ClassifierModel):
    """The classifier around a module from ``(tokens, lengths)`` to logits."""

    settings: PlainSettings

    def __init__(self, settings: PlainSettings, terms: Terms, seed: int) -> None:
        super().__init__(settings, terms)
        self.module = _built(settings, *_sizes(terms), seed)

    @staticmethod
    def weight_shapes(settings: PlainSettings, terms: Terms) -> Shapes | None:
        try:
            with torch.device("meta"), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return shapes_of(_built(settings, *_sizes(terms), seed=0))
        except UserError:  # it may read its weights as it is built
            return None

    @property
    def network(self) -> nn.Module:
        return self.module

    @cached_property
    def _axes(self) -> Axes:
        def shapes_for(words: int, classes: list[int]) -> Shapes:
            return shapes_of(_built(self.settings, words, classes, seed=0))

        return Axes(shapes_of(self.module), shapes_for, self.terms)

    def layer_of(self, name: str) -> str:
        if name in self._axes.of_words:
            return "embedding"
        return "heads" if name in self._axes.of_labels else "body"

    def axis_names(self) -> AxisNames:
        return self._axes.names

    def word_rows(self) -> Tensor | None:
        axes = self._axes
        state = self.state()
        if not axes.of_words or axes.word_axis.keys() != axes.of_words:
            return None
        words = len(self.terms.vocabulary)
        tables = [state[name].movedim(axis, 0) for name, axis in sorted(axes.word_axis.items())]
        return torch.cat([table.reshape(words, -1).float() for table in tables], dim=1)

    def _padded(self, batch: Batch, first: int, last: int) -> tuple[Tensor, Tensor]:
        offsets = batch.offsets[first : last + 1]
        lengths = np.diff(offsets)
        tokens = np.zeros((len(lengths), max(1, lengths.max())), np.int64)
        is_token = np.arange(tokens.shape[1]) < lengths[:, None]
        tokens[is_token] = batch.tokens[offsets[0] : offsets[-1]]
        # An empty report is one unknown word, so that no mean divides by nought.
        return self.tensor(tokens), self.tensor(np.maximum(lengths, 1))

    def inputs(self, batch: Batch) -> Inputs:
        reports = len(batch.offsets) - 1
        if batch.keys is not None:
            key = int(np.bitwise_xor.reduce(batch.keys))
            return Inputs([self._padded(batch, 0, reports)], key)
        firsts = range(0, reports, _REPORTS_AT_ONCE)
        return Inputs([self._padded(batch, at, at + _REPORTS_AT_ONCE) for at in firsts], None)

    def outputs(self, tokens: Tensor, lengths: Tensor, key: int | None) -> Sequence[Tensor]:
        """The module's logits, in training if there is a ``key``. Its faults are user errors."""
        self.module.train(key is not None)
        if len(tokens) == 1:  # one report has no statistics, so it takes the running ones
            for layer in self.module.modules():
                if isinstance(layer, _BatchNorm):
                    layer.eval()
        try:
            with seeded(key or 0, tokens.device):
                logits: Sequence[Tensor] = self.module(tokens, lengths)
        except Exception as error:
            if isinstance(error, MemoryError) or "memory" in str(error):
                raise  # a training that lacks memory fails by itself, and the others go on
            raise UserError(
                f"model: {self.settings.title} fails in forward(tokens, lengths), for tokens of "
                f"shape {list(tokens.shape)}: {explained(error)}. It must take any number of "
                f"reports, of 1 to model.max_tokens ({self.settings.max_tokens}) tokens."
            ) from None
        if fault := _fault_of_output(logits, len(tokens), _sizes(self.terms)[1]):
            raise UserError(f"model: {self.settings.title} {fault}.")
        return logits

    def forward(self, inputs: Inputs) -> list[Tensor]:
        parts = [self.outputs(tokens, lengths, inputs.key) for tokens, lengths in inputs.parts]
        if not parts:
            return [torch.empty(0, count, device=self.device) for count in _sizes(self.terms)[1]]
        return [torch.cat(task).float() for task in zip(*parts, strict=True)]
