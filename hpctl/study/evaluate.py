"""Predicting each registry's test reports at home, then pooling and scoring the predictions."""

from __future__ import annotations

import glob
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path

from hpctl.evaluation.bootstrap import Bootstrap
from hpctl.evaluation.results import Difference, Result, score_arms
from hpctl.evaluation.spread import Spread, spreads
from hpctl.parallel.group import Group, SharedError
from hpctl.predicting import load_predictor
from hpctl.problems.base import Row
from hpctl.shards.examples import Reports
from hpctl.storage import atomic, value_digest, write_csv, write_rows, writing
from hpctl.strategies.routes import families
from hpctl.study.calibrate import calibration_digest, is_calibrated
from hpctl.study.context import Context
from hpctl.study.train import bundle_folder


def _tested_at(context: Context, arm: str) -> list[str]:
    names = context.routes[arm].tested_at or context.layout.registries
    return [name for name in sorted(names) if context.prepared.census[name]["kept"]["test"]]


def _tables(context: Context, arm: str) -> dict[str, Path]:
    return {kind: context.folder.table(kind, arm) for kind in context.problem.tables()}


def _predictions_digest(context: Context, arm: str) -> str:
    return value_digest([calibration_digest(context, arm), _tested_at(context, arm)])


def _part(context: Context, table: Path, registry: str, rank: int) -> Path:
    return table.with_name(
        f"{table.name}.{context.layout.registries.index(registry)}.{rank}.partial"
    )


def _writers(context: Context, arm: str, registry: str) -> Sequence[int]:
    """The ranks that predict for a registry. A baseline is fitted on one, so they take turns."""
    route, layout = context.routes[arm], context.layout
    if not route.baseline:
        return layout.ranks_of[registry]
    ranks = range(layout.world.size) if route.pooled else layout.ranks_of[registry]
    return [ranks[list(context.routes).index(arm) % len(ranks)]]


def _write_parts(context: Context, arm: str) -> None:
    route, problem, layout = context.routes[arm], context.problem, context.layout

    @lru_cache(1)
    def fitted(*registries: str) -> object:
        shards = {name: context.shards_of(name, route.percent) for name in registries}
        return problem.fit_baseline(str(route.baseline), shards)

    def rows(registry: str) -> Iterator[Row]:
        reports = Reports([context.shards_of(registry)], "test")
        if route.baseline:
            model = fitted(*(layout.registries if route.pooled else [registry]))
            return problem.predict(model, reports, registry, Group())
        bundle = bundle_folder(context.folder.model(arm), route, registry)
        threads = context.threads(all_at_work=True)
        predictor = load_predictor(bundle, context.device, threads)
        predictor.model.use_threads(threads)
        return problem.predict(predictor, reports, registry, layout.group)

    for registry in _tested_at(context, arm):
        if layout.world.rank not in _writers(context, arm, registry):
            continue
        with writing(context.folder.table("predictions", arm)), ExitStack() as stack:
            files = {}
            for kind, table in _tables(context, arm).items():
                table.parent.mkdir(exist_ok=True)
                part = _part(context, table, registry, layout.world.rank)
                files[kind] = stack.enter_context(part.open("w", encoding="utf-8", newline=""))
            for kind, row in rows(registry):
                write_rows(files[kind], [row])


def _join_parts(context: Context, arm: str, digest: str) -> None:
    for kind, table in _tables(context, arm).items():
        context.folder.make_way(table)
        with atomic(table) as building, building.open("w", encoding="utf-8", newline="") as file:
            write_rows(file, [context.problem.tables()[kind]])
            for registry in _tested_at(context, arm):
                for rank in _writers(context, arm, registry):
                    part = _part(context, table, registry, rank)
                    with part.open(encoding="utf-8", newline="") as rows:
                        shutil.copyfileobj(rows, file)
        context.folder.stamp(table, digest)
        for part in table.parent.glob(f"{glob.escape(table.name)}.*.partial"):
            part.unlink()


def _predict(context: Context) -> None:
    folder, world = context.folder, context.world
    digests = {arm: _predictions_digest(context, arm) for arm in context.routes}

    def outdated() -> list[str]:
        tables = {arm: _tables(context, arm).values() for arm in digests}
        arms = [
            arm
            for arm in digests
            if not all(folder.is_current(table, digests[arm]) for table in tables[arm])
        ]
        for arm in arms:
            if not _tested_at(context, arm):
                raise SharedError(
                    f"The test split is empty for arm {arm}. Add test reports, "
                    "or use `hpctl train` alone."
                )
            trained = context.routes[arm].baseline or folder.is_current(
                folder.model(arm), context.model_digest(arm)
            )
            if not (trained and is_calibrated(context, arm)):
                raise SharedError(
                    f"{folder.model(arm)} is not trained for this config. Run `hpctl train` first."
                )
        return arms

    arms = world.from_leader(outdated)

    def write_parts() -> None:
        for arm in arms:
            _write_parts(context, arm)

    world.together(write_parts)
    for arm in arms:
        world.from_leader(partial(_join_parts, context, arm, digests[arm]))


def results_digest(context: Context) -> str:
    predictions = [[arm, _predictions_digest(context, arm)] for arm in context.routes]
    return value_digest([predictions, context.config.evaluate.model_dump(exclude_defaults=True)])


def evaluate(context: Context) -> None:
    config, folder, world = context.config, context.folder, context.world
    _predict(context)
    digest, outputs = results_digest(context), (folder.differences, folder.results)
    if world.from_leader(lambda: all(folder.is_current(output, digest) for output in outputs)):
        return
    arms = {arm: context.problem.read_predictions(_tables(context, arm)) for arm in context.routes}
    bootstrap = Bootstrap(world, config.evaluate.resamples, config.seed)
    variants = [arm for arm, route in context.routes.items() if route.variant_of]
    scored = [
        score_arms(dict(zip(arms, kind, strict=True)), bootstrap, config.evaluate.unit, variants)
        for kind in zip(*arms.values(), strict=True)
    ]
    results = [row for rows, _ in scored for row in rows]
    differences = [row for _, rows in scored for row in rows]
    if world.is_leader:
        for output in (*outputs, folder.spread, folder.page):
            folder.make_way(output)
        if variants:
            write_csv(folder.spread, Spread._fields, spreads(results, families(context.routes)))
        write_csv(folder.differences, Difference._fields, differences)
        write_csv(folder.results, Result._fields, results)
        for output in outputs:
            folder.stamp(output, digest)
        context.log.record("evaluated", arms=list(arms))
