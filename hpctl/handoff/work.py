"""The training and validating that a registry does in its turns.

Work is held until it is sent, so that overriding an audit sends what was audited.
"""

from __future__ import annotations

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from safetensors.torch import load

from hpctl.errors import UserError
from hpctl.handoff.parcel import digest_of
from hpctl.models.base import Model
from hpctl.parallel.allreduce import choose_backend
from hpctl.parallel.gradients import open_gradient_sum
from hpctl.parallel.ring import pack_weights
from hpctl.storage import atomic, file_digest, read_json, write_json
from hpctl.strategies.executor import fly
from hpctl.strategies.flights import Trained
from hpctl.strategies.progress import Turn
from hpctl.strategies.stops import Stop
from hpctl.study.context import Context
from hpctl.study.materials import ArmMaterials
from hpctl.study.train import plan_flight, refuse_failure


def _hold(held: Path, model: Model, optimizer: bytes, record: dict[str, float]) -> None:
    for name, content in (("weights", pack_weights(model.weights())), ("optimizer", optimizer)):
        with atomic(held / f"{name}.safetensors") as building:
            building.write_bytes(content)
    write_json(held / "turn.json", "ring-state", {"record": record})


class Work:
    def __init__(
        self, context: Context, arm: str, materials: ArmMaterials, optimizer: str | None
    ) -> None:
        """``optimizer`` is the digest of the state that the last visit left."""
        self._context, self._arm, self._materials = context, arm, materials
        self._world, self._folder = context.world, context.folder.ring
        self._backend = choose_backend(
            self._world, context.config.train.allreduce, context.device.type
        )
        self._stored, self._optimizer = optimizer, b""

    def _stop(self, model: Model) -> Stop:
        config, (name,) = self._context.config, self._context.layout.registries
        return self._world.each(lambda: Stop(config, self._materials, name, model))

    def validate(self, model: Model) -> float:
        return self._stop(model).validate(self._world)["loss"]

    def _last_optimizer(self) -> bytes:
        if self._optimizer or not self._stored:
            return self._optimizer
        path = self._folder / f"optimizer-{self._stored}.safetensors"
        if file_digest(path) != self._stored:
            raise UserError(
                f"{path} is damaged. Restore it: the ring cannot go on exactly without it."
            )
        return path.read_bytes()

    def _hop(self, turn: Turn, model: Model, held: Path) -> None:
        stop, record = self._stop(model), partial(self._context.log.record, arm=self._arm)
        optimizer = stop.trainer.optimizer
        if state := self._world.each(self._last_optimizer):
            optimizer.restore(load(state))
        with open_gradient_sum(self._world, self._backend, model.device) as gradient_sum:
            stop.hop(turn.schedule, gradient_sum, self._arm, record)
        self._world.from_leader(lambda: _hold(held, model, pack_weights(optimizer.state()), {}))

    def _converge(self, turn: Turn, model: Model, held: Path) -> None:
        context = self._context

        def keep(best: Trained) -> None:
            _hold(held, best.model, b"", {"loss": best.validation_loss, "epochs": best.epochs})

        flight = replace(
            plan_flight(context, self._arm, self._world, self._materials),
            route=replace(context.routes[self._arm], legs=(turn.leg,)),
            folder=held,
            start=model.weights(),
            keep=keep,
            land=partial(refuse_failure, self._arm),
            traced_reports=0,
        )
        field = context.airfield(context.layout, self._backend)
        with context.watch.saving():
            fly(field, partial(next, iter([flight]), None))

    def train(self, turn: Turn, model: Model, link: str) -> dict[str, Any]:
        """Returns the loss and epochs of a leg that converged here, and nothing for a hop."""
        held = self._folder / f"held-{link}"
        if not self._world.from_leader((held / "turn.json").exists):
            (self._converge if turn.action == "converge" else self._hop)(turn, model, held)
        model.adopt(load((held / "weights.safetensors").read_bytes()))
        self._optimizer = (held / "optimizer.safetensors").read_bytes()
        return dict(read_json(held / "turn.json", "ring-state")["record"])

    def store_optimizer(self) -> str | None:
        """Returns its digest, for the next visit."""
        if self._optimizer:
            self._stored = digest_of(self._optimizer)
            with atomic(self._folder / f"optimizer-{self._stored}.safetensors") as building:
                building.write_bytes(self._optimizer)
        return self._stored

    def clear(self) -> None:
        """Once the visit is remembered."""
        for old in self._folder.glob("optimizer-*"):
            if str(self._stored) not in old.name:
                old.unlink()
        for held in self._folder.glob("held-*"):
            shutil.rmtree(held)
