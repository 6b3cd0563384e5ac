"""What a study needs to know of the job that its model does."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch

from hpctl.config.models import ModelSection
from hpctl.config.schema import Config
from hpctl.corpus.reports import Report
from hpctl.corpus.spellings import LabelOffer
from hpctl.evaluation.predictions import Predictions
from hpctl.models.base import Model
from hpctl.parallel.group import Group
from hpctl.predicting.calibrating import Pool
from hpctl.predicting.calibration import Calibration
from hpctl.shards.examples import Examples, Reports
from hpctl.shards.reader import RegistryShards, Shard
from hpctl.shards.writer import Encoded

# A row of one of the tables that predicting writes.
Row = tuple[str, list[object]]


class Problem(ABC):
    TOKENISER: ClassVar[Mapping[str, object]]

    def __init__(self, config: Config, features: Path) -> None:
        """``features`` is the folder for whatever the model computes once from the shards."""
        self.config, self.features = config, features

    @property
    def settings(self) -> ModelSection:
        """The model's, with its files where this run keeps them."""
        return self.config.model

    @property
    def note(self) -> str:
        """What a reader of the results must know."""
        return ""

    @abstractmethod
    def encode(self, report: Report) -> Encoded: ...

    def frozen_inputs(self) -> list[object]:
        """What the cached features come from, besides the shards. Empty if there are none."""
        return []

    def store_frozen_inputs(self, folder: Path) -> None:  # noqa: B027
        """Called on one rank, before any features are cached."""

    def cache_features(self, shard: Shard, folder: Path, device: torch.device) -> None:  # noqa: B027
        """``folder`` becomes ``features`` when every shard is done."""

    @abstractmethod
    def training_labels(self, shards: RegistryShards) -> LabelOffer: ...

    @abstractmethod
    def label_cases(self, shards: RegistryShards) -> dict[str, Counter[str]]:
        """By task, how many training cases each label has."""

    @abstractmethod
    def no_labels(self, task: str) -> str:
        """The complaint when no registry has a label for this."""

    @abstractmethod
    def examples(
        self,
        model: Model,
        reports: Reports,
        only_words: Container[str] | None = None,
        only_labels: LabelOffer | None = None,
    ) -> Examples: ...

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
