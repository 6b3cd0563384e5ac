"""The ranks that share trials: one, a data-parallel group, or a ring with several in flight."""

from __future__ import annotations

import math
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from statistics import fmean
from typing import Any

from hpctl.config.section import POOLED
from hpctl.errors import UserError
from hpctl.models.base import Scores
from hpctl.models.bundle import save_bundle
from hpctl.parallel.group import Group, SharedError
from hpctl.parallel.layout import Layout
from hpctl.search.inputs import Inputs
from hpctl.search.line import Line
from hpctl.search.space import Params, Space
from hpctl.strategies.executor import fly
from hpctl.strategies.flights import Flight, Trained
from hpctl.study.context import Context
from hpctl.study.materials import ArmMaterials
from hpctl.study.orders import validate_bundles
from hpctl.study.train import BUNDLES, bundle_folder


class Team:
    def __init__(self, base: Context, ranks: Group, space: Space, line: Line) -> None:
        self._base, self._ranks, self._space, self._line = base, ranks, space, line
        self._layout = Layout(ranks, base.layout.registries)
        self._inputs = Inputs(base, self._layout)

    def _call(self, method: str, *arguments: object) -> Any:
        return self._ranks.from_leader(lambda: self._line.call(method, *arguments))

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
        context = self._inputs.context(self._ranks.each(lambda: self._space.config(params)))
        name, route = f"trial-{number}", context.routes[self._space.arm]
        digest = context.model_digest(self._space.arm)
        folder = self._base.folder.checkpoints(name, digest)

        def keep(trained: Trained) -> None:
            save_bundle(
                bundle_folder(folder / BUNDLES, route, trained.leg.hops[0]), trained.model, {}
            )

        def land(failure: str | None) -> None:
            value = None
            try:
                if not failure:
                    value = self._value(validate_bundles(context, folder / BUNDLES, route))
            except SharedError as error:
                failure = str(error)
            self._call("tell", number, value, failure)
            self._ranks.from_leader(lambda: shutil.rmtree(folder, ignore_errors=True))

        materials, judge = ArmMaterials(context, route), self._judge(number)
        return Flight(
            name, digest, context.config, route, materials, folder, keep, land, judge, quiet=True
        )

    def _next_flight(self) -> Flight | None:
        while not any(self._ranks.gather(self._base.watch.reason)) and (trial := self._call("ask")):
            try:
                return self._flight(*trial)
            except SharedError as error:  # such as values that do not go together
                if error.is_transient:
                    raise
                self._call("tell", trial[0], None, str(error))
        return None

    def work(self, backend: str) -> None:
        pooled = self._base.routes[self._space.arm].pooled
        layout = Layout(self._ranks, [POOLED]) if pooled else self._layout
        try:
            fly(self._base.airfield(layout, backend, all_at_work=True), self._next_flight)
        except SharedError as error:  # shared by this team, and not by the world
            with suppress(SharedError):  # no trial is to blame
                self._call("close")
            raise UserError(str(error)) from None
