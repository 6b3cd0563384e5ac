"""Running some or all stages of a study, on this job's ranks."""

from __future__ import annotations

import platform
from collections.abc import Collection, Mapping
from importlib import metadata
from pathlib import Path

from hpctl.config.load import load_config
from hpctl.evaluation.results import read_differences, read_results
from hpctl.parallel.allreduce import choose_backend
from hpctl.parallel.group import Group, SharedError
from hpctl.report.page import write_page
from hpctl.report.tables import study_tables
from hpctl.report.terminal import print_tables
from hpctl.storage import write_json
from hpctl.study.calibrate import calibrate_arm
from hpctl.study.context import Context, open_context
from hpctl.study.coverage import report_coverage
from hpctl.study.evaluate import evaluate, results_digest
from hpctl.study.features import cache_features
from hpctl.study.train import train_arms
from hpctl.version import __version__

STAGES = ("prepare", "train", "evaluate", "report")


def _record_run(context: Context, backend: str) -> None:
    packages = ("torch", "numpy", "numba", "h5py", "mpi4py", *["horovod"] * (backend == "horovod"))
    versions = {name: metadata.version(name) for name in packages}
    layout = context.layout
    record = {
        "config": context.config.model_dump(mode="json"),
        "versions": {"hpctl": __version__, "python": platform.python_version(), **versions},
        "hosts": layout.hosts,
        "ranks": {name: list(ranks) for name, ranks in layout.ranks_of.items()},
        "device": context.device.type,
        "allreduce": backend,
    }
    context.log.record("started", None, **record)
    write_json(context.folder.record, "run", record)


def show_results(context: Context, with_page: bool) -> None:
    folder, digest = context.folder, results_digest(context)
    note = f"{context.config.study.note} {context.problem.note}".strip()

    def show() -> None:
        if not all(
            folder.is_current(path, digest) for path in (folder.results, folder.differences)
        ):
            raise SharedError(
                f"{folder.results} is not there for this config. Run `hpctl evaluate` first."
            )
        arms = [arm for arm, route in context.routes.items() if not route.tested_at]
        tables = study_tables(
            context.config, arms, read_results(folder.results), read_differences(folder.differences)
        )
        print_tables(tables)
        print(f"\n{note}".rstrip(), f"Results: {folder.results}", sep="\n", flush=True)
        if with_page:
            write_page(folder.page, context.config, note, tables)
            print(f"Report: {folder.page}", flush=True)

    context.world.from_leader(show)


def run_stages(
    world: Group, path: Path, overrides: Mapping[str, object], stages: Collection[str] = STAGES
) -> Path:
    """Shards are prepared, or checked, whatever the stages. Returns the run's folder."""
    config = world.each(lambda: load_config(path, overrides))
    backend = choose_backend(world, config.train.allreduce) if "train" in stages else ""
    with open_context(config, world) as context:
        if "prepare" in stages:
            report_coverage(context)
        if set(stages) != {"report"}:
            cache_features(context)
        if "train" in stages:
            world.from_leader(lambda: _record_run(context, backend))
            train_arms(context, backend)
            for arm in context.routes:
                calibrate_arm(context, arm)
        if "evaluate" in stages:
            evaluate(context)
        if "evaluate" in stages or "report" in stages:
            show_results(context, with_page="report" in stages)
    return config.output
