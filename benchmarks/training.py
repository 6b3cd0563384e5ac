"""Training reports a second: hpctl's loop, shard reads included, against dense PyTorch.

The dense model gets its batches ready-made, either at random or sorted by length.
"""

from __future__ import annotations

import argparse
import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from benchmarks.dense_mtcnn import DenseMTCNN, pad
from benchmarks.timing import print_figures, rates
from hpctl.config.load import load_config
from hpctl.config.section import POOLED
from hpctl.models.mtcnn import MTCNN
from hpctl.parallel.gradients import GradientSum
from hpctl.parallel.group import Group
from hpctl.shards.batch import NO_LABEL, Batch
from hpctl.study.context import open_context
from hpctl.study.train import ArmMaterials
from hpctl.training.loop import Trainer


def dense_steps(model: MTCNN, batches: Sequence[Batch], threads: int) -> Callable[[], float]:
    dense = DenseMTCNN(model.settings, len(model.terms.vocabulary), model.class_counts)
    optimizer = torch.optim.Adadelta(dense.parameters(), rho=0.95)
    ready = [(pad(batch), torch.from_numpy(batch.labels).T) for batch in batches]

    def work() -> float:
        torch.set_num_threads(threads)
        for padded, labels in ready:
            optimizer.zero_grad()
            tasks = zip(dense(padded), labels, strict=True)
            losses = [
                functional.cross_entropy(x, y, ignore_index=NO_LABEL, reduction="sum")
                for x, y in tasks
            ]
            (torch.stack(losses).sum() / len(padded)).backward()
            optimizer.step()
        return sum(len(padded) for padded, _ in ready)

    return work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    size, threads = options.batch_size, options.threads

    with tempfile.TemporaryDirectory() as folder:
        overrides = {
            "output": folder,
            "study.arms": ["centralized"],
            "train.batch_size": size,
            "train.device": "cpu",
        }
        config = load_config(options.config, overrides)
        with open_context(config, Group()) as context:
            materials = ArmMaterials(context, context.routes["centralized"])
            model = materials.new_model(POOLED)
            examples = materials.examples(model, POOLED, "train")
            trainer, epochs = Trainer(model, examples, config.train, 0, POOLED), itertools.count()

            def one_epoch() -> float:
                model.use_threads(threads)
                first = next(epochs) * trainer.steps_per_epoch
                trainer.train(
                    range(first, first + trainer.steps_per_epoch), 1.0, GradientSum(Group(), None)
                )
                return len(examples)

            lengths = examples.lengths
            shuffled = np.random.default_rng(0).permutation(len(examples))
            at_random = [examples.batch(shuffled[k * size : (k + 1) * size]) for k in range(2)]
            # The middle batch of each quarter of the sorted reports stands for that quarter.
            starts = (np.arange(0.5, 4) * len(examples) / 4 - size / 2).astype(int).clip(0)
            by_length = [
                examples.batch(np.argsort(lengths)[start : start + size]) for start in starts
            ]
            contenders = {
                "dense, padded": dense_steps(model, at_random, threads),
                "dense, sorted by length": dense_steps(model, by_length, threads),
                "hpctl": one_epoch,
            }
            measured = rates(contenders, options.rounds)
    print_figures(
        {
            "batch_size": size,
            "threads": threads,
            "mean_tokens": round(lengths.mean()),
            "reports_per_second": {name: round(rate, 1) for name, rate in measured.items()},
            "times_dense": {
                name: round(rate / measured["dense, padded"], 1) for name, rate in measured.items()
            },
        }
    )


if __name__ == "__main__":
    main()
