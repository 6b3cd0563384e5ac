"""One rank's view of a prepared study, which the later stages share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, dataclass
from typing import Any

from hpctl.config.schema import Config
from hpctl.errors import UserError
from hpctl.events import EventLog
from hpctl.kernels.choice import choose_kernel
from hpctl.models.bundle import weights_digest
from hpctl.parallel.group import Group
from hpctl.parallel.layout import Layout
from hpctl.parallel.watch import Watch, watching
from hpctl.problems import problem_for
from hpctl.problems.base import Problem
from hpctl.shards.reader import RegistryShards
from hpctl.storage import file_digest, owner_only, value_digest
from hpctl.strategies.executor import Airfield
from hpctl.strategies.routes import Route, plan_routes
from hpctl.study.agreement import Agreement
from hpctl.study.claim import Claim
from hpctl.study.folder import RunFolder
from hpctl.study.prepare import Prepared, prepare
from hpctl.study.staging import Stage
from hpctl.training.devices import choose_device


@dataclass
class Context:
    problem: Problem
    folder: RunFolder
    log: EventLog
    prepared: Prepared
    watch: Watch
    stage: Stage

    def __post_init__(self) -> None:
        self.config = self.problem.config
        self.layout, self.world = self.prepared.layout, self.prepared.layout.world
        self.agreement = Agreement(self.problem, self.layout, self.shards_of)
        self.routes = plan_routes(self.config, self.layout.registries)
        wanted, node_rank = self.config.train.device, self.layout.node_rank
        self.device = self.world.each(lambda: choose_device(wanted, node_rank))
        self.list_digests = self.world.from_leader(self._list_digests)
        self.frozen_inputs = self.world.from_leader(self.problem.frozen_inputs)

    def _list_digests(self) -> dict[str, str]:
        settings, start = self.config.vocabulary, self.config.train.start_from
        files = {"public": settings.public, "allow": settings.allow, "deny": settings.deny}
        digests = {name: file_digest(path) for name, path in files.items() if path}
        return digests | ({"start_from": weights_digest(start)} if start else {})

    def shards_of(self, registry: str, percent: int = 100) -> RegistryShards:
        folder = self.stage.copy_of(self.folder.registry_shards(registry), self.prepared.digest)
        return RegistryShards.open(folder).with_percent(percent, self.config.seed)

    def config_for(self, route: Route) -> Config:
        return self.config.model_copy(update={"seed": self.config.seed + route.seed_shift})

    def airfield(self, layout: Layout, backend: str, all_at_work: bool = False) -> Airfield:
        """``all_at_work`` if ranks outside ``layout`` are training too."""

        def threads(many_flights: bool) -> int:
            # Only numba's results are the same on any number of threads.
            is_free = choose_kernel(self.config.model, self.device)["name"] == "numba"
            return self.threads(all_at_work or many_flights or not is_free)

        return Airfield(
            layout, backend, self.device, self.log, self.watch, self.config.job, threads
        )

    def threads(self, all_at_work: bool) -> int:
        return self.config.train.threads or self.layout.threads(all_at_work)

    def model_digest(self, arm: str) -> str:
        """Of all that decides an arm's models, and nothing that only decides the speed.

        Defaults are left out, so that a key added by a later hpctl outdates no model.
        """
        route = self.routes[arm]
        return value_digest(
            [
                self.prepared.digest,
                self.recipe(route),
                [astuple(leg) for leg in route.legs],
                [route.percent, route.baseline, route.changes],
                route.parent and self.model_digest(route.parent),
                [self.model_digest(name) for name in route.chosen_from],
            ]
        )

    def recipe(self, route: Route) -> dict[str, Any]:
        """The settings that decide a model, with files by their content."""
        config, lists = self.config_for(route), self.list_digests
        used = {
            "own": ["min_reports"],
            "public": ["min_cases", "public", "allow"],
            "fixed": ["min_cases", "fixed_words", "public", "allow"],
        }
        keys = [*used.get(route.vocabulary, used["own"]), "deny", "min_label_cases"]
        words = {**config.vocabulary.model_dump(mode="json", exclude_defaults=True), **lists}
        elsewhere = {
            "recipe",
            "allreduce",
            "device",
            "threads",
            "order",
            "hop_epochs",
            "start_from",
        }
        return {
            "seed": config.seed,
            "vocabulary": {key: words[key] for key in keys if key in words},
            "model": {
                **config.model.model_dump(
                    mode="json",
                    exclude={"kernel", "word_vectors", "encoder"},
                    exclude_defaults=True,
                ),
                "name": config.model.name,
                "pretrained": self.frozen_inputs,
            },
            "train": {
                **config.train.model_dump(mode="json", exclude=elsewhere, exclude_defaults=True),
                "start_from": lists.get("start_from"),
            },
        }


@contextmanager
def open_context(config: Config, world: Group) -> Iterator[Context]:
    """Claim the run's folder, and prepare the shards or check those that are there."""
    folder = RunFolder(config.output)
    log, claim = EventLog(folder.events, world.rank), Claim(folder.claims)
    problem, stage = problem_for(config, folder.features), Stage(config.job.stage, folder.root)
    outcome = "it failed. Its output has the cause."

    def create() -> None:
        if not claim.is_held:
            folder.create()
            claim.take()
            log.record("opened", ranks=world.size)

    def on_stall(rank: int, what: str) -> None:
        log.record("stalled", what, stalled_rank=rank, what=what)

    with owner_only(), watching(world, config.job, on_stall) as watch, ExitStack() as leaving:
        leaving.callback(claim.release)
        leaving.callback(lambda: log.record("closed", outcome=outcome) if claim.is_held else None)
        world.from_leader(lambda: create() if folder.claims.exists() else None)
        try:
            prepared = prepare(problem, folder, world, log, create)
            stage.clear()
            leaving.callback(stage.clear)
            yield Context(problem, folder, log, prepared, watch, stage)
            world.barrier()
            outcome = "it finished."
        except UserError as error:
            outcome = str(error)
            raise
        finally:
            if watch.reason:
                outcome = f"it was stopped by {watch.reason}. The same command continues it."
