"""Training each arm, and storing its bundles."""

from __future__ import annotations

import math
import shutil
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from hpctl.config.section import POOLED
from hpctl.errors import UserError
from hpctl.models.bundle import save_bundle, weights_digest
from hpctl.parallel.group import Group, SharedError
from hpctl.parallel.layout import Layout
from hpctl.storage import folder_name
from hpctl.strategies.executor import Airfield, fly
from hpctl.strategies.flights import Flight, Trained
from hpctl.strategies.routes import Route
from hpctl.study.context import Context
from hpctl.study.materials import ArmMaterials

BUNDLES = "bundles"


def bundle_folder(arm_folder: Path, route: Route, registry: str) -> Path:
    """Where the model that serves ``registry`` is."""
    return arm_folder if route.shared_model else arm_folder / folder_name(registry)


def store_model(
    context: Context, arm: str, building: Path, trained: Trained, registry: str, **more: object
) -> None:
    """Write a bundle where the arm is being built. No hash of any report goes into it."""
    config, route = context.config, context.routes[arm]
    training = {
        "arm": route.variant_of or arm,
        "vocabulary": route.vocabulary,
        "min_cases": config.vocabulary.min_cases
        if route.vocabulary in ("public", "fixed")
        else None,
        "min_label_cases": config.vocabulary.min_label_cases,
        "masked": sorted(config.data.identifiers or []),
        "privacy": config.train.privacy and config.train.privacy.model_dump(),
        "labels": "weak" if config.data.weak_labels else "given",
        "fine_tuned": bool(config.train.start_from),
        "epochs": trained.epochs,
        "validation_loss": trained.validation_loss,
    }
    bundle = bundle_folder(building, route, registry)
    save_bundle(bundle, trained.model, {**training, **more})
    context.folder.note(weights_digest(bundle), context.prepared.digest)


def refuse_failure(arm: str, failure: str | None) -> None:
    if failure:
        raise SharedError(f"Arm {arm}: {failure}")


def plan_flight(
    context: Context, arm: str, ranks: Group, materials: ArmMaterials | None = None
) -> Flight:
    """Its bundles are built beside its checkpoints, and become the arm's when it lands."""
    route, digest, start = context.routes[arm], context.model_digest(arm), time.monotonic()
    folder, output = context.folder.checkpoints(arm, digest), context.folder.model(arm)
    record = partial(context.log.record, arm=arm, model=digest[:12])

    def keep(trained: Trained) -> None:
        store_model(context, arm, folder / BUNDLES, trained, trained.leg.hops[0])

    def publish_bundles() -> None:
        context.folder.install(folder / BUNDLES, output, digest)
        shutil.rmtree(folder)
        seconds = round(time.monotonic() - start, 1)
        record("trained", f"{arm}: trained in {seconds} s", seconds=seconds)

    def land(failure: str | None) -> None:
        ranks.from_leader(partial(record, "failed") if failure else publish_bundles)
        refuse_failure(arm, failure)

    registries, traced = len(context.layout.registries), context.config.study.traced_reports
    is_ring = route.shared_model and not (
        route.independent or route.home or route.legs[0].federated
    )
    is_traced = traced and is_ring and not route.seed_shift
    return Flight(
        arm,
        digest,
        context.config_for(route),
        route,
        materials or ArmMaterials(context, route),
        folder,
        keep,
        land,
        traced_reports=math.ceil(traced / registries) if is_traced else 0,
    )


def _fly_arms(context: Context, arms: Sequence[str], field: Airfield) -> None:
    ranks = field.layout.world
    flights = (plan_flight(context, arm, ranks) for arm in arms)
    if arms:
        fly(field, lambda: next(flights, None))


def _fly_experiments(context: Context, arms: Sequence[str], backend: str) -> None:
    """Each takes one rank, of its registry's group."""
    layout, routes = context.layout, context.routes
    own = [arm for arm in arms if routes[arm].home in layout.own]
    for arm in own[layout.group.rank :: layout.group.size]:
        alone = Layout(Group(), [str(routes[arm].home)])
        field = context.airfield(alone, backend, len({routes[arm].home for arm in arms}) > 1)
        try:
            _fly_arms(context, [arm], field)
        except SharedError as error:  # shared by this arm's one rank, and not by the world
            cause = str(error).removeprefix(f"Arm {arm}: ")
            raise UserError(f"Arm {arm}, at {routes[arm].home} alone: {cause}") from None


def train_arms(context: Context, backend: str) -> None:
    folder, world, routes = context.folder, context.world, context.routes
    digests = {arm: context.model_digest(arm) for arm, route in routes.items() if route.is_trained}
    done = world.from_leader(
        lambda: [arm for arm in digests if folder.is_current(folder.model(arm), digests[arm])]
    )
    for arm in done if world.is_leader else []:
        shutil.rmtree(folder.checkpoints(arm, digests[arm]), ignore_errors=True)
        context.log.record("skipped", f"{arm}: already trained", arm=arm, model=digests[arm][:12])

    def waiting(wanted: Callable[[Route], object]) -> list[str]:
        return [arm for arm in digests if arm not in done and wanted(routes[arm])]

    with context.watch.saving():
        ring = waiting(lambda route: not (route.home or route.pooled))
        _fly_arms(context, ring, context.airfield(context.layout, backend))
        if pooled := waiting(lambda route: route.pooled):
            _fly_arms(context, pooled, context.airfield(Layout(world, [POOLED]), backend, True))
    # An experiment's parents go first.
    for with_parent in (False, True):
        arms = waiting(lambda route: route.home and bool(route.parent) == with_parent)  # noqa: B023
        with context.watch.saving():
            _fly_experiments(context, arms, backend)
