"""All that training and the ring know of a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hpctl.shards.batch import Batch
from hpctl.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Terms:
    """The words and labels that registries agreed on for a model."""

    vocabulary: Vocabulary
    labels: Mapping[str, Sequence[str]]  # by task


class Model(nn.Module, ABC):
    # Groups of parameters, from the input up. Each is an attribute of the model.
    GROUPS: ClassVar[tuple[str, ...]]

    def __init__(self, terms: Terms) -> None:
        super().__init__()
        self.terms = terms

    @abstractmethod
    def losses(self, batch: Batch) -> Tensor:
        """Each term of the loss, summed over the batch, so that parts of a batch add up."""

    @abstractmethod
    def predict(self, batch: Batch) -> Any: ...

    def use_threads(self, threads: int) -> None:
        torch.set_num_threads(threads)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def weights(self, groups: Collection[str] | None = None) -> dict[str, Tensor]:
        """A copy of the state dict, or of some of its groups."""
        return {
            name: tensor.clone()
            for name, tensor in self.state_dict().items()
            if groups is None or name.partition(".")[0] in groups
        }

    def adopt(self, weights: Mapping[str, Tensor]) -> None:
        """Take over these weights, and keep the rest."""
        self.load_state_dict({**self.state_dict(), **weights})
