"""A search from its config to its results, on this job's ranks."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from optuna.distributions import distribution_to_json

from hpctl.parallel.allreduce import choose_backend
from hpctl.parallel.group import Group, SharedError
from hpctl.parallel.layout import deal_groups
from hpctl.search.coordinator import Coordinator
from hpctl.search.line import open_line
from hpctl.search.outputs import write_outputs
from hpctl.search.space import Space
from hpctl.search.team import Team
from hpctl.storage import value_digest
from hpctl.study.context import Context, open_context
from hpctl.study.features import cache_features


def _own_team(context: Context, space: Space) -> Group:
    """Ranks that are left over join teams."""
    world, registries = context.world, len(context.layout.registries)
    is_ring = world.size >= registries and not context.routes[space.arm].pooled
    size = space.settings.ranks or (registries if is_ring else 1)
    if size > world.size:
        raise SharedError(
            f"search.ranks is {size}, and the job has only {world.size}. Add -n {size}."
        )
    teams = deal_groups(world.size, world.size // size)
    return world.split(next(team[0] for team in teams if world.rank in team))


def _name(context: Context, space: Space) -> str:
    """Trials are comparable only within one of these."""
    distributions = {key: distribution_to_json(each) for key, each in space.distributions.items()}
    settings = [space.settings.metric, space.settings.sampler == "grid"]
    digest = value_digest([context.model_digest(space.arm), distributions, settings])
    return f"{space.arm}-{digest[:12]}"


def run_search(world: Group, path: Path, overrides: Mapping[str, object]) -> None:
    space = world.each(lambda: Space(path, overrides))
    backend = choose_backend(world, space.base.train.allreduce, space.base.train.device)
    with open_context(space.base, world) as context:
        cache_features(context)
        ranks, journal = _own_team(context, space), context.folder.search / "journal.log"
        name = _name(context, space)
        coordinator = world.each(
            lambda: Coordinator(space, journal, name, context.log) if world.is_leader else None
        )
        with context.watch.saving():
            with open_line(world, coordinator) as line:
                Team(context, ranks, space, line).work(backend)
            world.each(lambda: line.call("close") if coordinator else None)
        world.each(
            lambda: write_outputs(coordinator.study, space, journal.parent) if coordinator else None
        )
