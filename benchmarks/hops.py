"""A model's way from one registry to the next."""

from __future__ import annotations

from statistics import median

from safetensors.torch import load

from benchmarks.bench import Bench
from benchmarks.outcome import Outcome
from benchmarks.plots import Stacks
from benchmarks.timing import now
from hpctl.models.base import Model
from hpctl.parallel.group import Group
from hpctl.parallel.weights import pack_weights


def _hop(world: Group, model: Model) -> dict[str, float]:
    """Milliseconds. The last rank sends to the first, which times it. A lone rank sends nothing."""
    sender = world.size - 1
    world.barrier()
    start = now(model.device)
    payload = pack_weights(model.state_dict()) if world.rank == sender else b""
    world.barrier()
    packed = now()
    if sender and world.rank == sender:
        world.send(payload, 0)
    elif sender and world.is_leader:
        payload = world.receive(sender)
    arrived = now()
    if world.is_leader:
        model.adopt(load(payload))
    times = {"pack": packed - start, "send": arrived - packed, "load": now(model.device) - arrived}
    return {part: 1000 * seconds for part, seconds in times.items()}


def hops(bench: Bench) -> Outcome:
    """The time of a ring hop between the job's last and first ranks, by the model's size."""
    runs = []
    for words in bench.sized([10_000, 100_000, 500_000], [100, 5000]):
        model, _ = bench.with_words(words, real=words)
        rounds = [_hop(bench.world, model) for _ in range(bench.rounds(3) + 1)][1:]
        parts = {part: median(each[part] for each in rounds) for part in rounds[0]}
        size = sum(tensor.nbytes for tensor in model.state_dict().values()) / 1e6
        runs.append({"words": words, "mb": size, "hop_ms": sum(parts.values()), "parts_ms": parts})
    bars = {f"{run['words']:,} words, {run['mb']:,.1f} MB": run["parts_ms"] for run in runs}
    figures = {"sent_over_mpi": bench.world.size > 1, "runs": runs}
    return Outcome(figures, [Stacks("A ring hop", "ms", bars)])
