"""Training each arm, and storing its bundles."""

from __future__ import annotations

import time
from functools import partial
from pathlib import Path

from hpctl.config.section import POOLED
from hpctl.errors import UserError
from hpctl.models.base import Model
from hpctl.models.bundle import load_bundle, new_model, save_bundle, weights_digest
from hpctl.parallel.group import Group, SharedError
from hpctl.parallel.layout import Layout
from hpctl.shards.examples import Examples, Reports
from hpctl.storage import folder_name, partial_path, publish
from hpctl.strategies.executor import Executor, Trained
from hpctl.strategies.routes import Route
from hpctl.study.agreement import Agreement, inherited_terms
from hpctl.study.context import Context


def bundle_folder(arm_folder: Path, route: Route, registry: str) -> Path:
    """Where the model that serves ``registry`` is."""
    return arm_folder if route.shared_model else arm_folder / folder_name(registry)


class ArmMaterials:
    def __init__(self, context: Context, route: Route, agreement: Agreement | None = None) -> None:
        self._context, self._route = context, route
        self._shards_of = partial(context.shards_of, percent=route.percent)
        self.layout, self._agreement = context.layout, agreement or context.agreement
        if route.home:
            self.layout = Layout(Group(), [route.home])
            self._agreement = Agreement(context.problem, self.layout, self._shards_of)
        self._terms = self._agreement.terms(route)

    def new_model(self, registry: str) -> Model:
        context, route, terms = self._context, self._route, self._terms[registry]
        settings, start = (
            context.problem.settings.model_copy(update=route.changes),
            context.config.train.start_from,
        )
        parent_folder = context.folder.model(route.parent) if route.parent else start
        if not parent_folder:
            return new_model(settings, terms, context.config.seed).to(context.device)
        parent = load_bundle(parent_folder)
        model = new_model(
            settings,
            inherited_terms(terms, parent.terms, with_labels=not route.parent),
            context.config.seed,
        )
        try:
            model.inherit(parent, route.legs[0].arrives if route.parent else settings.LAYERS)
        except (KeyError, ValueError, RuntimeError):
            raise UserError(
                f"train.start_from: {start} has other sizes than this model. Give model its "
                "settings."
            ) from None
        return model.to(context.device)

    def examples(self, model: Model, registry: str, split: str) -> Examples:
        names = self.layout.registries if registry == POOLED else [registry]
        reports, kind = Reports(list(map(self._shards_of, names)), split), self._route.vocabulary
        if split != "train":
            return self._context.problem.examples(model, reports)
        words, labels = (
            self._agreement.trainable_words(kind, registry),
            self._agreement.trainable_labels(kind, registry),
        )
        return self._context.problem.examples(model, reports, words, labels)


def store_model(
    context: Context, arm: str, trained: Trained, registry: str, **more: object
) -> None:
    """Write a bundle where the arm is being built. No hash of any report goes into it."""
    config, route = context.config, context.routes[arm]
    training = {
        "arm": arm,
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
    bundle = bundle_folder(partial_path(context.folder.model(arm)), route, registry)
    save_bundle(bundle, trained.model, {**training, **more})
    context.folder.note_reports(weights_digest(bundle), context.prepared.digest)


def _train(context: Context, arm: str, digest: str, backend: str, threads: int) -> None:
    route, output, start = context.routes[arm], context.folder.model(arm), time.monotonic()
    materials = ArmMaterials(context, route)
    ranks = materials.layout.world
    ranks.from_leader(lambda: context.folder.make_way(output))
    executor = Executor(
        context.config, materials.layout, backend, context.log, arm, materials, threads
    )
    for trained in executor.run(route):
        store_model(context, arm, trained, trained.leg.hops[0])
    ranks.barrier()
    if ranks.is_leader:
        publish(output)
        context.folder.stamp(output, digest)
        seconds = round(time.monotonic() - start, 1)
        context.log.record("trained", f"{arm}: trained in {seconds} s", arm=arm, seconds=seconds)


def train_arms(context: Context, backend: str) -> None:
    folder, world, layout, routes = context.folder, context.world, context.layout, context.routes
    digests = {
        arm: context.model_digest(arm) for arm, route in routes.items() if not route.baseline
    }
    done = world.from_leader(
        lambda: [arm for arm in digests if folder.is_current(folder.model(arm), digests[arm])]
    )
    for arm in done if world.is_leader else []:
        context.log.record("skipped", f"{arm}: already trained", arm=arm)
    waiting = [arm for arm in digests if arm not in done]
    for arm in waiting:
        if not routes[arm].home:
            _train(context, arm, digests[arm], backend, context.threads(routes[arm].independent))

    # An experiment's arms take one rank each, of their registry's group. Parents go first.
    for with_parent in (False, True):
        arms = [
            arm for arm in waiting if routes[arm].home and bool(routes[arm].parent) == with_parent
        ]
        threads = context.threads(all_at_work=len({routes[arm].home for arm in arms}) > 1)
        own = [arm for arm in arms if routes[arm].home in layout.own]
        for arm in own[layout.group.rank :: layout.group.size]:
            try:
                _train(context, arm, digests[arm], backend, threads)
            except SharedError as error:  # shared by this arm's one rank, and not by the world
                raise UserError(f"Arm {arm}, at {routes[arm].home} alone: {error}") from None
        world.barrier()
