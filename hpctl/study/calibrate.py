"""Calibrating each arm's bundles on the validation reports, which stay at their registries."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpctl.events import say
from hpctl.models.bundle import MANIFEST, weights_digest
from hpctl.predicting import load_predictor
from hpctl.predicting.calibration import CALIBRATION, write_calibration
from hpctl.shards.examples import Reports
from hpctl.storage import value_digest
from hpctl.study.context import Context
from hpctl.study.train import bundle_folder


def calibration_digest(context: Context, arm: str) -> str:
    return value_digest([context.model_digest(arm), context.problem.calibration_inputs()])


def is_calibrated(context: Context, arm: str) -> bool:
    """Whether the arm's bundles, which must be current, need no more work."""
    if context.problem.calibration_inputs() is None or context.routes[arm].baseline:
        return True
    output = context.folder.model(arm)
    whole = all(path.with_name(CALIBRATION).exists() for path in output.glob(f"**/{MANIFEST}"))
    return whole and context.folder.details(output).get("calibration") == calibration_digest(
        context, arm
    )


def calibrate_arm(context: Context, arm: str) -> None:
    folder, world, layout, route = (
        context.folder,
        context.world,
        context.layout,
        context.routes[arm],
    )
    if world.from_leader(lambda: is_calibrated(context, arm)):
        return
    # Until all of the arm's bundles are done, none may pass for current.
    world.from_leader(lambda: folder.stamp(folder.model(arm), context.model_digest(arm)))
    registries = [route.home] if route.home else layout.registries
    bundles = {
        name: bundle_folder(folder.model(arm), route, name)
        for name in registries
        if name in layout.own
    }
    threads = context.threads(all_at_work=True)
    loaded = world.each(
        lambda: {
            path: load_predictor(path, context.device, threads, calibrated=False)
            for path in set(bundles.values())
        }
    )
    held = {
        name: (loaded[path], Reports([context.shards_of(name)], "val"))
        for name, path in bundles.items()
    }

    def pool(own: Mapping[str, NDArray[Any]]) -> Mapping[str, NDArray[Any]]:
        if not route.shared_model:
            return own
        told = {name: figures.tolist() for name, figures in own.items() if layout.group.is_leader}
        figures = {name: each for share in world.gather(told) for name, each in share.items()}
        return dict.fromkeys(own, np.sum([figures[name] for name in registries], axis=0))

    lines = []
    for name, calibration in context.problem.calibrate(held, layout.group, pool).items():
        if layout.group.is_leader and (name == registries[0] or not route.shared_model):
            write_calibration(bundles[name], calibration, weights_digest(bundles[name]))
            lines.append(calibration.summary(arm if route.shared_model else f"{arm} at {name}"))
    lines = [line for share in world.gather(lines) for line in share]
    if world.is_leader:
        folder.stamp(
            folder.model(arm),
            context.model_digest(arm),
            calibration=calibration_digest(context, arm),
        )
        for line in lines:
            say(line)
