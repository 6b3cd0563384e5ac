"""Data-parallel training on 1, 2, 4 ... of the job's ranks, with each back end."""

from __future__ import annotations

from collections import defaultdict
from statistics import mean, median
from typing import Any

import numpy as np

from benchmarks.bench import Bench
from benchmarks.outcome import Outcome
from benchmarks.plots import Lines, Stacks
from benchmarks.steps import PARTS, backends, first_ranks, rank_counts, time_steps
from hpctl.models.base import Model
from hpctl.tasks import loss_of

Run = dict[str, Any]
# Not a back end: ranks that train side by side and exchange nothing, as a check of the node.
APART = "no exchange"
_SIZES, _OTHER_SIZES = (128, 32), (8, 64, 256, 512)


def _plan(bench: Bench) -> dict[tuple[int, str], list[int]]:
    """By rank count and back end, the sizes of the whole batch."""
    plan = {(1, ""): [*_SIZES, *_OTHER_SIZES]}
    for ranks in rank_counts(bench.world)[1:]:
        weak = [size * ranks for size in _SIZES]
        plan[ranks, APART] = weak
        for backend in backends(bench):
            plan[ranks, backend] = sorted({*weak, *(size for size in _SIZES if size >= ranks)})
    return {
        key: [size for size in sizes if size <= len(bench.examples)] for key, sizes in plan.items()
    }


def _measure(bench: Bench, model: Model) -> list[Run]:
    """Every run starts from the same weights. Its figures are those of its quickest round.

    A step waits for its slowest rank, so whatever else slows any core counts against scaling. The
    median, which keeps that in, is given too.
    """
    start, steps, plan = model.weights(), bench.sized(7, 2), _plan(bench)
    rounds = defaultdict(list)
    for _ in range(bench.rounds(7)):
        for (ranks, backend), sizes in plan.items():
            apart = backend == APART
            with first_ranks(bench, ranks, None if apart else backend) as gradient_sum:
                for size in sizes if gradient_sum else []:
                    model.adopt(start)
                    each = size // ranks if apart else size
                    timed = time_steps(bench, model, bench.examples, each, steps, gradient_sum)
                    rounds[ranks, backend, size].append(timed)
    model.adopt(start)
    own = [
        {"ranks": ranks, "backend": backend or None, "batch_size": size}
        | min(timed, key=lambda each: each["step_ms"])
        | {"median_step_ms": median(each["step_ms"] for each in timed)}
        for (ranks, backend, size), timed in rounds.items()
    ]
    return bench.world.from_leader(lambda: own)


def _touched_rows(bench: Bench, model: Model) -> dict[int, float]:
    """By batch size, the embedding rows that have a gradient. No rank count changes that."""
    random, found = np.random.default_rng(0), defaultdict(list)
    for size in (8, 24, 96, 384, 1536) * bench.sized(4, 1):
        indices = random.permutation(len(bench.examples))[:size]
        model.zero_grad()
        loss_of(
            model,
            bench.examples.batch(
                indices, random.integers(2**63, size=len(indices), dtype=np.uint64)
            ),
        ).backward()
        found[len(indices)].append(model.embedding["weight"].grad.coalesce()._nnz())
    return {size: mean(rows) for size, rows in found.items()}


def _efficiencies(runs: list[Run], weak: bool) -> list[Run]:
    """Reports a second and rank, over those of one rank with a rank's batch or the whole batch."""
    alone = {run["batch_size"]: run for run in runs if run["ranks"] == 1}
    return [
        {
            "backend": run["backend"],
            "ranks": run["ranks"],
            "batch_size_alone": size,
            **{
                name: alone[size][key] / run[key] / (1 if weak else run["ranks"])
                for name, key in (
                    ("efficiency", "step_ms"),
                    ("median_efficiency", "median_step_ms"),
                )
            },
        }
        for size in _SIZES
        for run in runs
        if run["ranks"] > 1
        and run["batch_size"] == size * (run["ranks"] if weak else 1)
        and (weak or run["backend"] != APART)
    ]


def _speed_ups(title: str, rows: list[Run]) -> Lines:
    lines: dict[str, dict[int, float]] = {"ideal": {1: 1}}
    for row in rows:
        ranks, name = row["ranks"], f"{row['backend']}, {row['batch_size_alone']}"
        lines["ideal"][ranks] = ranks
        lines.setdefault(name, {1: 1})[ranks] = ranks * row["efficiency"]
    return Lines(title, "ranks", "speed-up", lines)


def scaling(bench: Bench) -> Outcome:
    """Strong and weak scaling, with bytes a step and the split of a step's time."""
    model, threads = bench.new_model(), bench.workers.threads(True)
    model.use_threads(threads)
    runs = _measure(bench, model)
    weak, strong = _efficiencies(runs, weak=True), _efficiencies(runs, weak=False)
    table = model.embedding["weight"]
    figures = {
        "threads": threads,
        "runs": runs,
        "weak": weak,
        "strong": strong,
        "row_bytes": table[0].nbytes,
        "other_bytes": sum(each.nbytes for each in model.parameters()) - table.nbytes,
        "touched_rows": _touched_rows(bench, model) if bench.world.is_leader else {},
    }
    split = {
        f"{run['ranks']} rank(s), {run['backend'] or APART}": {
            part: run[f"{part}_ms"] for part in PARTS
        }
        for run in runs
        if run["batch_size"] == 128 * run["ranks"]
    }
    charts = [
        _speed_ups("Weak scaling, by a rank's batch", weak),
        _speed_ups("Strong scaling, by the whole batch", strong),
        Stacks("A step of 128 reports a rank", "ms", split),
    ]
    return Outcome(figures, charts)
