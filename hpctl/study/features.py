"""Running a model's frozen parts over the shards, once."""

from __future__ import annotations

import torch

from hpctl.errors import UserError
from hpctl.shards.reader import read_index
from hpctl.storage import file_digest, partial_path, publish, value_digest
from hpctl.study.context import Context


def cache_features(context: Context) -> None:
    folder, world, problem = context.folder, context.world, context.problem
    if not context.frozen_inputs:
        return
    # Features follow the shards token by token, so how those were cut matters here.
    layout = context.layout
    cut = world.gather({name: read_index(folder.registry_shards(name)) for name in layout.own})
    output, digest = (
        folder.features,
        value_digest([{k: v for own in cut for k, v in own.items()}, context.frozen_inputs]),
    )

    def is_done() -> bool:
        done = folder.is_current(output, digest)
        if done and folder.details(output).get("content") != file_digest(output):
            raise UserError(
                f"{output} is damaged. Delete it and run again: trained models are kept."
            )
        return done

    if world.from_leader(is_done):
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
        folder.stamp(output, digest, content=file_digest(output))

    world.from_leader(begin)
    world.together(own_share)
    world.from_leader(end)
