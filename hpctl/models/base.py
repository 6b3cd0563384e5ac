"""All that training and the ring know of a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypedDict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hpctl.config.models import ModelSection
from hpctl.kernels.choice import choose_kernel
from hpctl.kernels.jit import set_kernel_threads
from hpctl.kernels.packing import to_device
from hpctl.streams import generator
from hpctl.text.vocabulary import Vocabulary

# For some parameters, what each index of their first axes stands for.
AxisNames = dict[str, list[Sequence[object]]]


@dataclass(frozen=True)
class Terms:
    """The words and labels that registries agreed on for a model."""

    vocabulary: Vocabulary
    labels: Mapping[str, Sequence[str]]  # by task
    # By registry and task, how each of those labels is usually written there.
    spellings: Mapping[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)


class Scores(TypedDict):
    """Of one registry's validation split. The loss decides when training stops."""

    loss: float
    micro_f1: float
    macro_f1: float


def f1_scores(hits: NDArray[Any], involved: NDArray[Any]) -> tuple[float, float]:
    """Micro and macro, from each class's hits and its count among true and predicted labels."""
    seen = involved > 0
    if not seen.any():
        return 0.0, 0.0
    return float(2 * hits.sum() / involved.sum()), float((2 * hits[seen] / involved[seen]).mean())


def uniform(seed: int, name: str, bound: float | NDArray[np.float64], *shape: int) -> Tensor:
    """Starting weights. Each parameter has its own stream, so no size shifts another's draws."""
    return torch.from_numpy(generator(seed, "weights", name).uniform(-bound, bound, shape)).float()


def glorot(seed: int, name: str, outputs: int, inputs: int) -> Tensor:
    return uniform(seed, name, (6 / (inputs + outputs)) ** 0.5, outputs, inputs)


class Model(nn.Module, ABC):
    """Each of ``settings.LAYERS`` that a model has is an attribute that holds its parameters."""

    TOKENISER: ClassVar[Mapping[str, object]]
    settings: ModelSection

    def __init__(self, terms: Terms) -> None:
        super().__init__()
        self.terms = terms

    def stage(self, batch: Any) -> Any:
        """The host's work on a batch. It reads no weight, so a thread may do it steps ahead."""
        return batch

    @abstractmethod
    def staged_loss(self, staged: Any) -> Tensor:
        """Summed over the batch, so that parts of a batch add up."""

    def loss(self, batch: Any) -> Tensor:
        return self.staged_loss(self.stage(batch))

    @abstractmethod
    def predict(self, batch: Any) -> Any: ...

    @abstractmethod
    def axis_names(self) -> AxisNames: ...

    @abstractmethod
    def validation_sums(self, batch: Any) -> list[float]:
        """Figures that add up over batches, from which `validation_scores` follow."""

    @abstractmethod
    def validation_scores(self, sums: Sequence[float], examples: int) -> Scores: ...

    def word_rows(self) -> Tensor:
        """[words, dim]: the rows of which each is changed only by its own word."""
        return self.state_dict().get("embedding.weight", torch.zeros(len(self.terms.vocabulary), 0))  # type: ignore[no-any-return]

    def attachments(self) -> dict[str, Path]:
        """Settings that name a file or folder, which a bundle must then carry."""
        return {}

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def kernel(self) -> str:
        return choose_kernel(self.settings, self.device)["name"]

    def use_threads(self, threads: int) -> None:
        # Beside numba's kernels torch has little to do, and its idle threads would spin.
        torch.set_num_threads(1 if self.kernel == "numba" else threads)
        set_kernel_threads(threads)

    def tensor(self, array: NDArray[Any] | None) -> Tensor:
        assert array is not None
        return to_device(array, self.device)

    def _state(self, layers: Collection[str] | None) -> dict[str, Tensor]:
        state = self.state_dict().items()
        return {
            name: each for name, each in state if layers is None or name.partition(".")[0] in layers
        }

    def weights(self, layers: Collection[str] | None = None) -> dict[str, Tensor]:
        """A copy of the state dict, or of some of its layers."""
        return {name: tensor.clone() for name, tensor in self._state(layers).items()}

    def adopt(self, weights: Mapping[str, Tensor]) -> None:
        """Take over these weights, and keep the rest."""
        self.load_state_dict({**self.state_dict(), **weights})

    def inherit(self, source: Model, layers: Collection[str]) -> None:
        """Copy these layers from a model with other words or labels, matching those by name."""
        ours, theirs, arriving = self.axis_names(), source.axis_names(), source._state(layers)
        for name, weight in self._state(layers).items():
            here, there = [], []
            for own, other in zip(ours.get(name, []), theirs.get(name, []), strict=True):
                places = {key: place for place, key in enumerate(other)}
                here.append([place for place, key in enumerate(own) if key in places])
                there.append([places[key] for key in own if key in places])
            weight[np.ix_(*here)] = arriving[name][np.ix_(*there)].to(weight.device)
