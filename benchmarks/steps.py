"""Timing the real loop's steps on some of the job's ranks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.bench import Bench
from benchmarks.timing import now
from hpctl.clock import CLOCK
from hpctl.data.shards.examples import Examples
from hpctl.models.base import Model
from hpctl.parallel.allreduce import choose_backend
from hpctl.parallel.gradients import GradientSum, open_gradient_sum
from hpctl.parallel.group import Group

PARTS = ("compute", "communication", "input")


def rank_counts(world: Group) -> list[int]:
    """1, 2, 4 and so on, and the job's own size."""
    return sorted({2**power for power in range(world.size.bit_length())} | {world.size})


def backends(bench: Bench) -> list[str]:
    """Those that can run here. A lone rank needs none."""
    if bench.world.size == 1:
        return []
    return sorted({choose_backend(bench.world, "auto", bench.config.train.device), "torch"})


@contextmanager
def first_ranks(bench: Bench, ranks: int, backend: str | None) -> Iterator[GradientSum | None]:
    """A gradient sum on the first ranks of the job, and None on the rest, which then sleep.

    With no back end, each of the first ranks trains alone.
    """
    inside = bench.world.rank < ranks
    group = bench.world.split(inside)
    if inside and not backend:
        group.barrier()
        yield GradientSum(Group(), None)
    elif inside:
        with open_gradient_sum(group, backend, bench.device) as gradient_sum:
            yield gradient_sum
    else:
        yield None
    bench.world.barrier()
    if group is not bench.world:
        group.comm.Free()


def time_steps(
    bench: Bench,
    model: Model,
    examples: Examples,
    size: int,
    steps: int,
    gradient_sum: GradientSum,
) -> dict[str, float]:
    """The means a step, for full batches of this size. The first of the steps only warms up."""
    trainer, whole = bench.trainer(model, examples, size), len(examples) // size
    first, *rest = (k // whole * trainer.steps_per_epoch + k % whole for k in range(steps))
    trainer.train([first], 1.0, gradient_sum)
    gradient_sum.group.barrier()
    sent, before, start = gradient_sum.bytes_summed, CLOCK.read(), now(bench.device)
    trainer.train(rest, 1.0, gradient_sum)
    seconds = {"step": now(bench.device) - start}
    seconds |= {part: CLOCK.seconds[part] - before[part] for part in PARTS}
    return {
        **{f"{name}_ms": 1000 * each / len(rest) for name, each in seconds.items()},
        "bytes": (gradient_sum.bytes_summed - sent) / len(rest),
    }
