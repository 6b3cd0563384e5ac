"""Training each arm, and storing its bundles."""

from __future__ import annotations

import time
from pathlib import Path

from hpctl.config.schema import POOLED
from hpctl.models.bundle import save_bundle
from hpctl.models.mtcnn import MTCNN
from hpctl.shards.examples import Examples
from hpctl.storage import folder_name, partial_path, publish
from hpctl.strategies.executor import Executor
from hpctl.strategies.routes import Route
from hpctl.study.context import Context


def bundle_folder(arm_folder: Path, route: Route, registry: str) -> Path:
    """Where the model that serves ``registry`` is."""
    return arm_folder if route.shared_model else arm_folder / folder_name(registry)


class ArmMaterials:
    def __init__(self, context: Context, route: Route) -> None:
        self._context, self._kind = context, route.vocabulary
        self._terms, self._device = context.agreement.terms(route), context.device

    def new_model(self, registry: str) -> MTCNN:
        config = self._context.config
        return MTCNN(config.model, self._terms[registry], config.seed).to(self._device)

    def examples(self, registry: str, split: str) -> Examples:
        context, terms = self._context, self._terms[registry]
        names = context.layout.registries if registry == POOLED else [registry]
        only = context.agreement.trainable_words(self._kind, registry) if split == "train" else None
        shards = [context.shards_of(name) for name in names]
        return Examples(
            shards, split, terms.vocabulary, terms.labels, context.config.model.max_tokens, only
        )


def train_arm(context: Context, arm: str, backend: str) -> None:
    folder, world, route = context.folder, context.world, context.routes[arm]
    output, digest, start = folder.model(arm), context.model_digest(arm), time.monotonic()
    if world.from_leader(lambda: folder.is_current(output, digest)):
        if world.is_leader:
            context.log.record("skipped", f"{arm}: already trained", arm=arm)
        return
    materials = ArmMaterials(context, route)
    world.from_leader(lambda: folder.make_way(output))
    executor = Executor(context.config, context.layout, backend, context.log, arm, materials)
    for trained in executor.run(route):
        assert isinstance(trained.model, MTCNN)
        training = {
            "arm": arm,
            "vocabulary": route.vocabulary,
            "epochs": trained.epochs,
            "validation_loss": trained.validation_loss,
            "inputs": digest,
        }
        save_bundle(
            bundle_folder(partial_path(output), route, trained.leg.hops[0]), trained.model, training
        )
    world.barrier()
    if world.is_leader:
        publish(output)
        folder.stamp(output, digest)
        seconds = round(time.monotonic() - start, 1)
        context.log.record("trained", f"{arm}: trained in {seconds} s", arm=arm, seconds=seconds)
