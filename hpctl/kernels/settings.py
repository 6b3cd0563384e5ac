"""The settings of a model that has a convolution, which decide its back end."""

from __future__ import annotations

from abc import abstractmethod
from typing import Literal, NamedTuple

from hpctl.config.section import Section


class Convolution(NamedTuple):
    """What decides which kernel suits a model's convolution."""

    dim: int
    filters: int
    widths: tuple[int, ...]
    tokens: int  # in a typical example
    precision: str = "float32"


class KernelSettings(Section):
    kernel: Literal["auto", "numba", "torch", "triton", "reference"] = "auto"
    """The [back end](gpus.md). On a GPU, `auto` takes the fastest that agrees with `reference`."""

    @property
    @abstractmethod
    def convolution(self) -> Convolution: ...
