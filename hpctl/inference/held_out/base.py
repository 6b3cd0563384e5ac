"""How a task's models are calibrated, and its test reports predicted, in a study."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hpctl.config.schema import Config
from hpctl.data.shards.examples import Reports
from hpctl.data.shards.reader import RegistryShards
from hpctl.evaluation.predictions import Predictions
from hpctl.inference.calibration import Calibration
from hpctl.inference.sample import Pool
from hpctl.models.text_encoder import TextEncoder
from hpctl.parallel.group import Group

# A row of one of the tables that predicting writes.
Row = tuple[str, list[object]]


class HeldOut(ABC):
    def __init__(self, config: Config, encoder: TextEncoder) -> None:
        self.config, self._encoder = config, encoder

    @property
    def note(self) -> str:
        """What a reader of the results must know."""
        return ""

    def calibration_inputs(self) -> object:
        """What `calibrate` depends on, besides the model."""
        return None

    def calibrate(
        self, held: Mapping[str, tuple[Any, Reports]], group: Group, pool: Pool
    ) -> dict[str, Calibration]:
        """From each registry's loaded bundle and validation reports, what to store in it."""
        return {}

    @abstractmethod
    def fit_baseline(self, name: str, shards: Mapping[str, RegistryShards]) -> Any:
        """From these registries, something that `predict` takes in place of a loaded bundle."""

    @abstractmethod
    def tables(self) -> dict[str, list[str]]:
        """The columns of each table that predicting writes. The first is ``predictions``."""

    @abstractmethod
    def predict(self, model: Any, reports: Reports, registry: str, group: Group) -> Iterator[Row]:
        """The rows for this rank's consecutive part of the reports."""

    @abstractmethod
    def read_predictions(self, tables: Mapping[str, Path]) -> list[Predictions]:
        """One for each family of metrics."""
