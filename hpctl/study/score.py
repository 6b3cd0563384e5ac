"""Scoring anyone's predictions files."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from hpctl.config.schema import Evaluate
from hpctl.errors import UserError
from hpctl.evaluation.bootstrap import Bootstrap
from hpctl.evaluation.predictions import read_predictions
from hpctl.evaluation.results import Difference, Result, score_arms
from hpctl.parallel.group import Group
from hpctl.report.tables import summary_tables
from hpctl.report.terminal import print_tables
from hpctl.storage import write_csv


def score_files(
    world: Group, paths: Sequence[Path], settings: Evaluate, seed: int, out: Path | None
) -> None:
    """Each file is an arm. With several, the differences go beside ``out``."""
    beside = out.with_name(f"{out.stem}-differences.csv") if out else None
    for output in filter(None, (out, beside)):
        if output.resolve() in map(Path.resolve, paths):
            raise UserError(f"{output} is one of the predictions files. Choose another --out.")
    names = [Path(path.name.removesuffix(".gz")).stem for path in paths]
    if len(set(names)) < len(names):
        names = [str(path) for path in paths]
    arms = {name: read_predictions(path) for name, path in zip(names, paths, strict=True)}
    results, differences = score_arms(
        arms, Bootstrap(world, settings.resamples, seed), settings.unit
    )
    if not results:
        raise UserError(f"{paths[0]} has no true labels, so there is nothing to score.")
    if world.is_leader:
        print_tables(summary_tables(results, differences))
        if out:
            write_csv(out, Result._fields, results)
        if beside and differences:
            write_csv(beside, Difference._fields, differences)
