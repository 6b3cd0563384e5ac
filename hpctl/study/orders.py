"""Scoring stored models on validation reports, and choosing among registry orders by that."""

from __future__ import annotations

from pathlib import Path

from hpctl.models.base import Scores
from hpctl.models.bundle import load_bundle
from hpctl.shards.examples import Reports
from hpctl.storage import write_csv
from hpctl.strategies.routes import Route
from hpctl.study.context import Context
from hpctl.study.train import bundle_folder
from hpctl.training.loop import Failed, validation_scores


def validate_bundles(context: Context, arm_folder: Path, route: Route) -> dict[str, Scores]:
    """Each registry's scores for the bundle that serves it. Its reports stay with its own ranks."""
    layout = context.layout

    @Failed.on_lack_of_memory()
    def own() -> dict[str, Scores]:
        scores = {}
        for name in layout.own:
            model = load_bundle(bundle_folder(arm_folder, route, name)).to(context.device)
            model.use_threads(context.threads(all_at_work=True))
            examples = context.problem.examples(model, Reports([context.shards_of(name)], "val"))
            if len(examples):
                scores[name] = validation_scores(model, examples, layout.group)
        return scores

    return dict(sorted(each for share in context.world.together(own) for each in share.items()))


def _choose(context: Context, arm: str) -> None:
    folder, output, losses = context.folder, context.folder.model(arm), {}
    for name in context.routes[arm].chosen_from:
        scores = validate_bundles(context, folder.model(name), context.routes[name])
        losses[name] = sum(each["loss"] for each in scores.values())
    best = min(losses, key=losses.__getitem__)

    def adopt() -> None:
        folder.stamp(folder.choice(arm), context.model_digest(arm), losses=losses, chosen=best)
        folder.install(folder.model(best), output, context.model_digest(arm))
        order = ", ".join(leg.hops[0] for leg in context.routes[best].legs)
        message = f"{arm}: of {len(losses)} orders, the best on validation is {order}"
        context.log.record("chosen", message, arm=arm, chosen=best)

    context.world.from_leader(adopt)


def choose_orders(context: Context) -> dict[str, str]:
    """Give each arm that tried several orders the model of its best. Returns those by arm."""
    folder, routes, world = context.folder, context.routes, context.world
    arms = [arm for arm, route in routes.items() if route.chosen_from]
    done = world.from_leader(
        lambda: [a for a in arms if folder.is_current(folder.model(a), context.model_digest(a))]
    )
    for arm in arms:
        if arm not in done:
            _choose(context, arm)
    choices = world.from_leader(lambda: {arm: folder.details(folder.choice(arm)) for arm in arms})
    rows = [
        [
            arm,
            name,
            " > ".join(leg.hops[0] for leg in routes[name].legs),
            loss,
            name == each["chosen"],
        ]
        for arm, each in choices.items()
        for name, loss in each["losses"].items()
    ]
    header = ["arm", "tried_as", "order", "validation_loss", "chosen"]
    world.from_leader(
        lambda: write_csv(folder.orders, header, rows) if rows else folder.make_way(folder.orders)
    )
    return {arm: each["chosen"] for arm, each in choices.items()}
