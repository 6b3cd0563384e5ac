"""One rank's view of a prepared study, which the later stages share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property

import torch

from hpctl.config.schema import Config
from hpctl.events import EventLog
from hpctl.models.mtcnn import MTCNN
from hpctl.parallel.group import Group
from hpctl.shards.reader import RegistryShards
from hpctl.storage import file_digest, value_digest
from hpctl.strategies.routes import Route, plan_route
from hpctl.study.agreement import Agreement
from hpctl.study.folder import RunFolder, owner_only
from hpctl.study.prepare import Prepared, prepare
from hpctl.training.devices import choose_device


@dataclass
class Context:
    config: Config
    folder: RunFolder
    log: EventLog
    prepared: Prepared

    def __post_init__(self) -> None:
        self.layout, self.world = self.prepared.layout, self.prepared.layout.world
        self.agreement = Agreement(self.config, self.layout, self.shards_of)
        self._open: dict[str, RegistryShards] = {}
        train = self.config.train
        devices = self.world.together(
            lambda: str(choose_device(train.device, self.layout.node_rank))
        )
        self.device = torch.device(devices[self.world.rank])
        self.routes: dict[str, Route] = {
            arm: plan_route(
                arm, train.order or self.layout.registries, MTCNN.GROUPS, train.hop_epochs
            )
            for arm in self.config.arms
        }

    def shards_of(self, registry: str) -> RegistryShards:
        if registry not in self._open:
            self._open[registry] = RegistryShards(registry, self.folder.registry_shards(registry))
        return self._open[registry]

    def close(self) -> None:
        for shards in self._open.values():
            shards.close()

    @cached_property
    def _public_list_digest(self) -> str:
        path = self.config.vocabulary.public
        assert path
        return self.world.from_leader(lambda: file_digest(path))

    def model_digest(self, arm: str) -> str:
        """Of all that decides an arm's models, and nothing that only decides the speed.

        Defaults are left out, so that a key added by a later hpctl outdates no model.
        """
        config, route = self.config, self.routes[arm]
        words = (
            [self._public_list_digest, config.vocabulary.min_cases]
            if route.vocabulary == "public"
            else config.vocabulary.min_reports
        )
        elsewhere = {"allreduce", "device", "threads", "order", "hop_epochs"}
        return value_digest(
            [
                self.prepared.digest,
                config.seed,
                words,
                [[leg.hops, leg.hop_epochs, leg.arrives] for leg in route.legs],
                config.model.model_dump(mode="json", exclude_defaults=True),
                config.train.model_dump(mode="json", exclude=elsewhere, exclude_defaults=True),
            ]
        )


@contextmanager
def open_context(config: Config, world: Group) -> Iterator[Context]:
    """Prepare the shards, or check those that are there."""
    folder = RunFolder(config.output)
    log = EventLog(folder.events, world.rank)
    with (
        owner_only(),
        closing(Context(config, folder, log, prepare(config, folder, world, log))) as context,
    ):
        yield context
