"""The ranks that share trials: one, a data-parallel group, or a ring with several in flight."""

from __future__ import annotations

import math
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

from hpctl.config.schema import Config
from hpctl.config.section import POOLED
from hpctl.errors import UserError
from hpctl.models.base import Scores
from hpctl.models.bundle import save_bundle
from hpctl.parallel.group import Group, SharedError, wait_until
from hpctl.parallel.layout import Layout
from hpctl.problems import problem_for
from hpctl.search.line import Line
from hpctl.search.space import Params, Space
from hpctl.storage import value_digest
from hpctl.strategies.executor import fly
from hpctl.strategies.flights import Flight, Trained
from hpctl.study.claim import Claim, Taken
from hpctl.study.context import Context
from hpctl.study.features import cache_features
from hpctl.study.folder import RunFolder
from hpctl.study.orders import validate_bundles
from hpctl.study.prepare import check_names, prepare
from hpctl.study.train import BUNDLES, ArmMaterials, bundle_folder

_FROZEN = {"word_vectors", "max_word_vectors", "encoder"}


def _data_key(config: Config) -> str:
    return value_digest(config.data.model_dump(mode="json"))[:12]


def _features_key(config: Config) -> str:
    return value_digest(config.model.model_dump(mode="json", include=_FROZEN))[:12]


def _takes(claim: Claim) -> bool:
    try:
        claim.take()
    except Taken:
        return False
    return True


class Team:
    def __init__(self, base: Context, ranks: Group, space: Space, line: Line) -> None:
        self._base, self._ranks, self._space, self._line = base, ranks, space, line
        self._layout = Layout(ranks, base.layout.registries)
        self._prepared = {_data_key(base.config): replace(base.prepared, layout=self._layout)}
        self._ready = {(_data_key(base.config), _features_key(base.config))}
        self._threads = base.threads(all_at_work=True)

    def _call(self, method: str, *arguments: object) -> Any:
        return self._ranks.from_leader(lambda: self._line.call(method, *arguments))

    def _context(self, config: Config) -> Context:
        """Shards and features that the base config lacks are made once, by whoever comes first."""
        base, ranks, data, features = (
            self._base,
            self._ranks,
            _data_key(config),
            _features_key(config),
        )
        # The node's devices and cores are dealt among all ranks of the job, not within a team.
        own = {"device": str(base.device), "threads": self._threads}
        config = config.model_copy(update={"train": config.train.model_copy(update=own)})
        inputs = base.folder.search / "inputs" / data
        folder = RunFolder(base.folder.root if data == _data_key(base.config) else inputs)
        if features != _features_key(base.config):
            folder.features = folder.root / f"features-{features}"
        problem, claim = problem_for(config, folder.features), Claim(inputs / "claims")

        def take_claim() -> None:
            RunFolder(inputs).create()
            wait_until(partial(_takes, claim), longest_sleep_s=1)

        check_names(config, self._layout.registries)
        is_new = (data, features) not in self._ready
        try:
            ranks.from_leader(lambda: take_claim() if is_new else None)
            if data not in self._prepared:
                found = prepare(problem, folder, ranks, base.log, folder.create)
                if found.layout.registries != self._layout.registries:
                    raise SharedError("its data has other registries than the config's.")
                self._prepared[data] = replace(found, layout=self._layout)
            context = Context(
                problem, folder, base.log, self._prepared[data], base.watch, base.stage
            )
            if is_new:
                cache_features(context)
        finally:
            claim.release()
        self._ready.add((data, features))
        return context

    def _judge(self, number: int) -> Callable[[int, float, Mapping[str, Scores]], bool]:
        """The first leg reports, at the end of each epoch."""
        reported = 0

        def goes_on(leg: int, epochs: float, scores: Mapping[str, Scores]) -> bool:
            nonlocal reported
            if leg or math.floor(epochs) <= reported:
                return True
            reported = math.floor(epochs)
            return bool(self._line.call("report", number, reported, self._value(scores)))

        return goes_on

    def _value(self, scores: Mapping[str, Scores]) -> float:
        return fmean(each[self._space.settings.metric] for each in scores.values())

    def _flight(self, number: int, params: Params) -> Flight:
        context = self._context(self._ranks.each(lambda: self._space.config(params)))
        name, route = f"trial-{number}", context.routes[self._space.arm]
        digest = context.model_digest(self._space.arm)
        folder = self._base.folder.checkpoints(name, digest)

        def keep(trained: Trained) -> None:
            bundle = bundle_folder(folder / BUNDLES, route, trained.leg.hops[0])
            shutil.rmtree(bundle, ignore_errors=True)
            save_bundle(bundle, trained.model, {})

        def land(failure: str | None) -> None:
            value = (
                None if failure else self._value(validate_bundles(context, folder / BUNDLES, route))
            )
            self._call("tell", number, value, failure)
            self._ranks.from_leader(lambda: shutil.rmtree(folder, ignore_errors=True))

        materials, judge = ArmMaterials(context, route), self._judge(number)
        return Flight(
            name, digest, context.config, route, materials, folder, keep, land, judge, quiet=True
        )

    def _next_flight(self) -> Flight | None:
        while trial := self._call("ask"):
            try:
                return self._flight(*trial)
            except SharedError as error:  # such as values that do not go together
                self._call("tell", trial[0], None, str(error))
        return None

    def work(self, backend: str) -> None:
        pooled = self._base.routes[self._space.arm].pooled
        layout = Layout(self._ranks, [POOLED]) if pooled else self._layout
        try:
            fly(self._base.airfield(layout, backend, all_at_work=True), self._next_flight)
        except SharedError as error:  # shared by this team, and not by the world
            raise UserError(str(error)) from None
