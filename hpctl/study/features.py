"""Running a model's frozen parts over the shards, once."""

from __future__ import annotations

import torch

from hpctl.storage import partial_path, publish, value_digest
from hpctl.study.context import Context


def cache_features(context: Context) -> None:
    folder, world, problem = context.folder, context.world, context.problem
    output, digest = folder.features, value_digest([context.prepared.digest, context.frozen_inputs])
    if not context.frozen_inputs or world.from_leader(lambda: folder.is_current(output, digest)):
        return
    building, group = partial_path(output), context.layout.group

    def begin() -> None:
        folder.make_way(output)
        context.log.record("features", "Computing the pretrained features, which is done once.")
        problem.store_frozen_inputs(building)

    def own_share() -> None:
        torch.set_num_threads(context.threads(all_at_work=True))
        for registry in context.layout.own:
            for shard in context.shards_of(registry).shards[group.rank :: group.size]:
                problem.cache_features(shard, building, context.device)

    def end() -> None:
        publish(output)
        folder.stamp(output, digest)

    world.from_leader(begin)
    world.together(own_share)
    world.from_leader(end)
