"""One rank's view of a prepared study, which the later stages share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hpctl.config.schema import Config
from hpctl.events import EventLog
from hpctl.parallel.group import Group
from hpctl.problems import problem_for
from hpctl.problems.base import Problem
from hpctl.shards.reader import RegistryShards
from hpctl.storage import file_digest, owner_only, value_digest
from hpctl.strategies.routes import plan_routes
from hpctl.study.agreement import Agreement
from hpctl.study.folder import RunFolder
from hpctl.study.prepare import Prepared, prepare
from hpctl.training.devices import choose_device


@dataclass
class Context:
    problem: Problem
    folder: RunFolder
    log: EventLog
    prepared: Prepared

    def __post_init__(self) -> None:
        self.config = self.problem.config
        self.layout, self.world = self.prepared.layout, self.prepared.layout.world
        self.agreement = Agreement(self.problem, self.layout, self.shards_of)
        self.routes = plan_routes(self.config, self.layout.registries)
        wanted, node_rank = self.config.train.device, self.layout.node_rank
        self.device = self.world.each(lambda: choose_device(wanted, node_rank))
        public = self.config.vocabulary.public
        used = any(route.vocabulary == "public" for route in self.routes.values())
        self._public_list_digest = self.world.from_leader(
            lambda: public and used and file_digest(public)
        )
        self.frozen_inputs = self.world.from_leader(self.problem.frozen_inputs)

    def shards_of(self, registry: str, percent: int = 100) -> RegistryShards:
        return RegistryShards.open(self.folder.registry_shards(registry)).with_percent(
            percent, self.config.seed
        )

    def threads(self, all_at_work: bool) -> int:
        return self.config.train.threads or self.layout.threads(all_at_work)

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
        by_content = {"word_vectors", "encoder"}
        settings = config.model.model_dump(mode="json", exclude=by_content, exclude_defaults=True)
        elsewhere = {"allreduce", "device", "threads", "order", "hop_epochs"}
        return value_digest(
            [
                self.prepared.digest,
                config.seed,
                words,
                [[leg.hops, leg.hop_epochs, leg.arrives] for leg in route.legs],
                [route.percent, route.baseline, route.changes],
                route.parent and self.model_digest(route.parent),
                [config.model.name, settings, self.frozen_inputs],
                config.train.model_dump(mode="json", exclude=elsewhere, exclude_defaults=True),
            ]
        )


@contextmanager
def open_context(config: Config, world: Group) -> Iterator[Context]:
    """Prepare the shards, or check those that are there."""
    folder = RunFolder(config.output)
    log = EventLog(folder.events, world.rank)
    problem = problem_for(config, folder.features)
    with owner_only():
        yield Context(problem, folder, log, prepare(problem, folder, world, log))
