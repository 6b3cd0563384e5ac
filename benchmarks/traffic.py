"""What a data-parallel step sends."""

from __future__ import annotations

from benchmarks.bench import Bench
from benchmarks.outcome import Outcome
from benchmarks.plots import Bars
from benchmarks.steps import backends, first_ranks, rank_counts, time_steps


def traffic(bench: Bench) -> Outcome:
    """Bytes summed a step with 100,000 words, against an allreduce of every gradient.

    The vocabulary takes all of the reports' words, however rare, before any unused ones.
    """
    words = bench.sized(100_000, 5000)
    model, examples = bench.with_words(words, real=words)
    model.use_threads(bench.workers.threads(True))
    start = model.weights()
    dense, runs = sum(each.nbytes for each in model.parameters()), []
    for ranks in rank_counts(bench.world)[1:]:
        sizes = [size * ranks for size in (32, 64, 128) if size * ranks <= len(examples)]
        for backend in backends(bench):
            with first_ranks(bench, ranks, backend) as gradient_sum:
                for size in sizes if gradient_sum else []:
                    model.adopt(start)
                    steps = bench.sized(9, 2)
                    sent = time_steps(bench, model, examples, size, steps, gradient_sum)["bytes"]
                    run = {"ranks": ranks, "backend": backend, "batch_size": size}
                    runs.append({**run, "bytes": sent, "times_fewer": dense / sent})
    bars = {"dense": dense / 1e6} | {
        f"{run['backend']}, {run['ranks']} ranks of {run['batch_size'] // run['ranks']}": run[
            "bytes"
        ]
        / 1e6
        for run in runs
    }
    figures = {"words": words, "dense_bytes": dense, "runs": runs}
    return Outcome(figures, [Bars(f"A step with {words:,} words", "MB summed", bars)])
