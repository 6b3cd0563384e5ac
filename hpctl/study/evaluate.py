"""Predicting each registry's test reports at home, then pooling and scoring the predictions."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

from hpctl.evaluation.bootstrap import Bootstrap
from hpctl.evaluation.predictions import prediction_columns, read_predictions
from hpctl.evaluation.results import Difference, Result, score_arms
from hpctl.models.bundle import load_bundle
from hpctl.parallel.group import SharedError
from hpctl.shards.examples import Examples
from hpctl.storage import atomic, value_digest, write_csv, write_rows
from hpctl.study.context import Context
from hpctl.study.train import bundle_folder
from hpctl.training.loop import scoring_batches


def _prediction_rows(context: Context, arm: str, registry: str) -> Iterator[list[object]]:
    folder = bundle_folder(context.folder.model(arm), context.routes[arm], registry)
    model = load_bundle(folder).to(context.device).eval()
    model.use_threads(context.config.train.threads or context.layout.threads(all_at_work=True))
    terms, shards = model.terms, [context.shards_of(registry)]
    examples = Examples(shards, "test", terms.vocabulary, terms.labels, model.settings.max_tokens)
    ids, cases, truths = examples.column("ids"), examples.column("cases"), examples.true_labels()
    for indices in scoring_batches(examples, context.layout.group):
        answers = zip(*model.predict(examples.batch(indices)).values(), strict=True)
        for index, answer in zip(indices, answers, strict=True):
            row: list[object] = [ids[index], cases[index], registry]
            for true, (label, confidence) in zip(truths[index], answer, strict=True):
                row += [true, label, round(confidence, 6)]
            yield row


def _predict(context: Context, arm: str) -> None:
    folder, world, layout = context.folder, context.world, context.layout
    output, digest = folder.predictions(arm), context.model_digest(arm)
    if world.from_leader(lambda: folder.is_current(output, digest)):
        return
    if not world.from_leader(lambda: folder.is_current(folder.model(arm), digest)):
        raise SharedError(
            f"{folder.model(arm)} is not trained for this config. Run `hpctl train` first."
        )

    def part(registry: str, rank: int) -> Path:
        return output.with_name(f"{output.name}.{layout.registries.index(registry)}.{rank}.partial")

    def write_parts() -> None:
        output.parent.mkdir(exist_ok=True)
        for registry in layout.own:
            with part(registry, world.rank).open("w", encoding="utf-8", newline="") as file:
                write_rows(file, _prediction_rows(context, arm, registry))

    world.together(write_parts)
    if world.is_leader:
        folder.make_way(output)
        with atomic(output) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            write_rows(file, [prediction_columns(context.config.data.tasks)])
            for registry in layout.registries:
                for rank in layout.ranks_of[registry]:
                    with part(registry, rank).open(encoding="utf-8", newline="") as rows:
                        shutil.copyfileobj(rows, file)
                    part(registry, rank).unlink()
        folder.stamp(output, digest)


def results_digest(context: Context) -> str:
    models = [[arm, context.model_digest(arm)] for arm in context.routes]
    return value_digest([models, context.config.evaluate.model_dump(exclude_defaults=True)])


def evaluate(context: Context) -> None:
    config, folder, world = context.config, context.folder, context.world
    if not any(census["kept"]["test"] for census in context.prepared.census.values()):
        raise SharedError("The test split is empty. Add test reports, or use `hpctl train` alone.")
    for arm in context.routes:
        _predict(context, arm)
    digest, outputs = results_digest(context), (folder.differences, folder.results)
    if world.from_leader(lambda: all(folder.is_current(output, digest) for output in outputs)):
        return
    arms = {arm: read_predictions(folder.predictions(arm)) for arm in context.routes}
    bootstrap = Bootstrap(world, config.evaluate.resamples, config.seed)
    results, differences = score_arms(arms, bootstrap, config.evaluate.unit)
    if world.is_leader:
        for output in (*outputs, folder.page):
            folder.make_way(output)
        write_csv(folder.differences, Difference._fields, differences)
        write_csv(folder.results, Result._fields, results)
        for output in outputs:
            folder.stamp(output, digest)
        context.log.record("evaluated", arms=list(arms))
