"""Joining a shared arm's model with each registry's own."""

from __future__ import annotations

from functools import partial

from hpctl.federation.workers import Workers
from hpctl.models.bundle import save_bundle
from hpctl.models.joined import join
from hpctl.storage import partial_path, publish
from hpctl.study.folder import RunFolder
from hpctl.study.plan import Plan
from hpctl.study.train import bundle_folder


def personalise(plan: Plan, workers: Workers, folder: RunFolder, arm: str) -> None:
    world, layout, route = workers.world, workers.layout, plan.routes[arm]
    output = folder.model(arm)
    digest = plan.model_digest(arm)
    if world.from_leader(lambda: folder.is_current(output, digest)):
        return

    def write_own() -> None:
        for registry in layout.led:
            shared, own = (
                bundle_folder(folder.model(name), plan.routes[name], registry)
                for name in route.joins
            )
            model = join(shared, own, plan.config.model.supplied_code)
            bundle = bundle_folder(partial_path(output), route, registry)
            save_bundle(bundle, model, {"arm": route.arm.name})

    def finish() -> None:
        publish(output)
        folder.stamp(output, digest)

    world.from_leader(partial(folder.make_way, output))
    world.together(write_own)
    world.from_leader(finish)
