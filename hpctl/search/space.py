"""The configs that a search may try."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from hpctl.config.load import config_of, read_tree
from hpctl.config.schema import Config
from hpctl.config.search import Dimension
from hpctl.errors import UserError

Params = Mapping[str, Any]

_MOST_GRID_POINTS = 1_000_000
_RINGS = ("cyclic-public", "cyclic-fixed", "cyclic-corpus")
_FIXED = (
    "train.allreduce",
    "train.device",
    "train.threads",
    "model.name",
    "data.split",
    "data.columns.split",
)
_SECTIONS = ("seed", "data", "vocabulary", "model", "train")
_USUAL: dict[str, dict[str, Dimension]] = {
    "mtcnn": {
        "model.dropout": Dimension(low=0.2, high=0.7),
        "model.filters": Dimension(low=100, high=400, step=50),
        "train.batch_size": Dimension(choices=[16, 32, 64]),
        "train.average_epochs": Dimension(low=0, high=4, step=0.5),
        "train.optimizer.epsilon": Dimension(low=1e-7, high=1e-5, log=True),
    },
    "bilstm-crf": {
        "model.dropout": Dimension(low=0.1, high=0.6),
        "model.hidden_dim": Dimension(choices=[64, 128, 256]),
        "train.optimizer.learning_rate": Dimension(low=3e-4, high=1e-2, log=True),
    },
}


def _value_at(config: Config, key: str) -> Any:
    if key == "train.optimizer.learning_rate":
        return config.train.optimizer.rate
    value = config.model_dump(mode="json")
    for part in key.split("."):
        value = (value or {}).get(part)  # type: ignore[assignment]
    return value


def _as_choice(value: object) -> Any:
    """Optuna stores scalars."""
    return json.dumps(value) if isinstance(value, list | dict) else value


def _grid_value(low: float, step: float, place: int) -> float:
    return round(low + step * place, 12)


class Space:
    def __init__(self, path: Path, overrides: Mapping[str, object]) -> None:
        self._path, self._tree = path, read_tree(path, overrides)
        given = config_of(self._tree, path)
        self.settings, arms = given.search, given.arms
        ring = next((arm for arm in _RINGS if arm in arms), arms[0] if arms else "single")
        self.arm = self.settings.arm or ring
        self._only = {"study": {"arms": [self.arm], "note": given.study.note}, "search": None}
        try:
            self.base = self.config({})
        except UserError as error:
            raise UserError(str(error).replace("study.arms", "search.arm")) from None
        if self.arm in given.model.BASELINES:
            raise UserError(f"search.arm: {self.arm} has no settings to search. Choose another.")
        dimensions = self.settings.space or _USUAL[given.model.name]
        self.distributions = {
            key: self._distribution(key, each) for key, each in dimensions.items()
        }

        if self.settings.sampler == "grid" and self.grid_points() > _MOST_GRID_POINTS:
            raise UserError(f"search.space: a grid has at most {_MOST_GRID_POINTS:,} points.")

    def config(self, params: Params) -> Config:
        def value(choice: Any) -> Any:
            return json.loads(choice) if str(choice).startswith(("[", "{")) else choice

        changes = {key: value(choice) for key, choice in params.items()}
        return config_of(self._tree, self._path, {**self._only, **changes})

    def _typed(self, key: str, value: object) -> Any:
        """The value as the config holds it. Every end and choice is checked before any trial."""
        try:
            return _value_at(self.config({key: _as_choice(value)}), key)
        except UserError as error:
            cause = str(error).removeprefix(f"{self._path}: ")
            raise UserError(f"{self._path}: search.space, at {key} = {value}: {cause}") from None

    def _distribution(self, key: str, dimension: Dimension) -> BaseDistribution:
        if key.startswith(_FIXED) or key.partition(".")[0] not in _SECTIONS:
            raise UserError(
                f"search.space: {key} cannot vary between trials. Search keys that decide a model, "
                "under data, vocabulary, model or train, and leave the splits as they are."
            )
        if dimension.choices:
            choices = [_as_choice(self._typed(key, each)) for each in dimension.choices]
            return CategoricalDistribution(list(dict.fromkeys(choices)))
        low, high = (self._typed(key, end) for end in (dimension.low, dimension.high))
        if isinstance(low, float):
            return FloatDistribution(low, high, dimension.log, dimension.step)
        if type(low) is not int or (dimension.step or 1) % 1:
            raise UserError(f"search.space: {key} takes no such range. List its choices.")
        return IntDistribution(low, high, dimension.log, int(dimension.step or 1))

    def own_params(self) -> dict[str, Any] | None:
        """The config's own values, if they all lie in the space."""
        params = {key: _as_choice(_value_at(self.base, key)) for key in self.distributions}
        try:
            pairs = zip(self.distributions.values(), params.values(), strict=True)
            inside = all(each._contains(each.to_internal_repr(value)) for each, value in pairs)
        except (ValueError, TypeError):
            return None
        return params if inside else None

    def _axes(self) -> Iterator[tuple[str, int, Callable[[int], Any]]]:
        for key, each in self.distributions.items():
            if isinstance(each, CategoricalDistribution):
                yield key, len(each.choices), each.choices.__getitem__
            elif (
                isinstance(each, IntDistribution | FloatDistribution) and each.step and not each.log
            ):
                count = round((each.high - each.low) / each.step) + 1
                yield key, count, partial(_grid_value, each.low, each.step)
            else:
                raise UserError(f"search.space: a grid needs choices or a step for {key}.")

    def grid_points(self) -> int:
        return math.prod(count for _, count, _ in self._axes())

    def grid(self) -> dict[str, list[Any]]:
        return {key: list(map(value, range(count))) for key, count, value in self._axes()}
