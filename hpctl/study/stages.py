"""Running some or all stages of a study, on this job's ranks."""

from __future__ import annotations

import platform
from collections.abc import Collection, Mapping
from functools import partial
from importlib import metadata
from pathlib import Path

from hpctl.config.load import load_config
from hpctl.kernels.choice import choose_kernel
from hpctl.parallel.allreduce import choose_backend
from hpctl.parallel.group import Group
from hpctl.storage import write_json
from hpctl.study.calibrate import calibrate_arm
from hpctl.study.context import Context, open_context
from hpctl.study.coverage import report_coverage
from hpctl.study.evaluate import evaluate
from hpctl.study.features import cache_features
from hpctl.study.history import write_history
from hpctl.study.orders import choose_orders
from hpctl.study.reporting import show_results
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
        "kernel": choose_kernel(context.config.model, context.device),
    }
    routes = context.routes.items()
    arms = {arm: context.model_digest(arm)[:12] for arm, route in routes if route.is_trained}
    context.log.record("started", None, arms=arms, **record)
    write_json(context.folder.record, "run", record)


def run_stages(
    world: Group, path: Path, overrides: Mapping[str, object], stages: Collection[str] = STAGES
) -> Path:
    """Shards are prepared, or checked, whatever the stages. Returns the run's folder."""
    config = world.each(lambda: load_config(path, overrides))
    train = config.train
    backend = choose_backend(world, train.allreduce, train.device) if "train" in stages else ""
    with open_context(config, world) as context:
        if "prepare" in stages:
            report_coverage(context)
        if set(stages) != {"report"}:
            cache_features(context)
        if "train" in stages:
            world.from_leader(lambda: _record_run(context, backend))
            train_arms(context, backend)
            chosen = choose_orders(context)
            world.from_leader(partial(write_history, context, chosen))
            for arm in context.routes:
                calibrate_arm(context, arm)
        if "evaluate" in stages:
            evaluate(context)
        if "evaluate" in stages or "report" in stages:
            show_results(context, with_page="report" in stages)
    return config.output
