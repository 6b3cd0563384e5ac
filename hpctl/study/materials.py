"""An arm's starting models and its examples, in the words and labels that were agreed."""

from __future__ import annotations

from functools import partial

from hpctl.config.section import POOLED
from hpctl.errors import UserError
from hpctl.models.base import Model
from hpctl.models.bundle import load_bundle, new_model
from hpctl.parallel.group import Group
from hpctl.parallel.layout import Layout
from hpctl.shards.examples import Examples, Reports
from hpctl.strategies.routes import Route
from hpctl.study.agreement import Agreement, inherited_terms
from hpctl.study.context import Context


class ArmMaterials:
    def __init__(self, context: Context, route: Route, agreement: Agreement | None = None) -> None:
        self._context, self._route, self._seed = context, route, context.config_for(route).seed
        self._shards_of = partial(context.shards_of, percent=route.percent)
        self._agreement = agreement or context.agreement
        if route.home:
            alone = Layout(Group(), [route.home])
            self._agreement = Agreement(context.problem, alone, self._shards_of)
        self._terms = self._agreement.terms(route)

    def new_model(self, registry: str) -> Model:
        context, route, terms = self._context, self._route, self._terms[registry]
        settings, start = (
            context.problem.settings.model_copy(update=route.changes),
            context.config.train.start_from,
        )
        parent_folder = context.folder.model(route.parent) if route.parent else start
        if not parent_folder:
            return new_model(settings, terms, self._seed).to(context.device)
        parent = load_bundle(parent_folder)
        model = new_model(
            settings,
            inherited_terms(terms, parent.terms, with_labels=not route.parent),
            self._seed,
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
        names = self._context.layout.registries if registry == POOLED else [registry]
        reports, kind = Reports(list(map(self._shards_of, names)), split), self._route.vocabulary
        if split != "train":
            return self._context.problem.examples(model, reports)
        words, labels = (
            self._agreement.trainable_words(kind, registry),
            self._agreement.trainable_labels(kind, registry),
        )
        return self._context.problem.examples(model, reports, words, labels)
