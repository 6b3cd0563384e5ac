"""HiSAN against its plain module."""

from __future__ import annotations

import numpy as np
import torch

from benchmarks.bench import Bench
from benchmarks.dense_mtcnn import pad
from benchmarks.outcome import Outcome
from benchmarks.plain_hisan import PlainHiSAN
from benchmarks.plots import Bars
from benchmarks.timing import rates
from benchmarks.training import plain_steps
from hpctl.config.schema import Train
from hpctl.data.shards.examples import ReportExamples
from hpctl.models.hisan import SPEC, HiSAN, HiSANSettings
from hpctl.parallel.gradients import GradientSum
from hpctl.parallel.group import Group
from hpctl.tasks import decode
from hpctl.training.loop import Trainer

_PLAIN, _OURS = "plain, padded", "hpctl"


def hisan(bench: Bench) -> Outcome:
    """HiSAN's training and prediction, against plain PyTorch with the same weights.

    Both train with Adam on batches of 32, and predict batches of 128.
    """
    settings = bench.sized(HiSANSettings(), HiSANSettings(embedding_dim=8, head_dim=2))
    terms = bench.terms
    model = HiSAN(settings, terms, 0).to(bench.device)
    plain = PlainHiSAN(model)
    reports = bench.examples.reports
    examples = ReportExamples(reports, terms.vocabulary, terms.labels, settings.max_tokens)
    train = Train.model_validate({**SPEC.recipes["paper"]["train"], "batch_size": 32})
    trainer = Trainer(model, examples, train, 0, "benchmark")
    steps = range(4)
    chosen = [trainer.draw(step)[0] for step in steps]
    whole = examples.batch(np.concatenate(chosen))
    padded = pad(whole).to(bench.device)
    answers = {}

    def our_steps() -> float:
        model.use_threads(bench.threads)
        trainer.train(steps, train.optimizer.rate, GradientSum(Group(), None))
        return len(padded)

    def our_answers() -> float:
        model.use_threads(bench.threads)
        answers[_OURS] = np.hstack(decode(model, whole))
        return len(padded)

    @torch.no_grad()
    def plain_answers() -> float:
        torch.set_num_threads(bench.threads)
        answers[_PLAIN] = torch.hstack(plain.eval()(padded)).cpu().numpy()
        return len(padded)

    rounds = bench.rounds(5)
    predicting = rates({_PLAIN: plain_answers, _OURS: our_answers}, rounds, bench.device)
    adam = torch.optim.Adam(plain.train().parameters(), fused=True)
    theirs = plain_steps(bench, plain, adam, [examples.batch(each) for each in chosen])
    training = rates({_PLAIN: theirs, _OURS: our_steps}, rounds, bench.device)
    measured = {"training": training, "predicting": predicting}
    figures = {
        "threads": bench.threads,
        "reports_per_second": measured,
        "times_plain": {name: each[_OURS] / each[_PLAIN] for name, each in measured.items()},
        "largest_difference_of_logits": float(abs(answers[_OURS] - answers[_PLAIN]).max()),
    }
    return Outcome(
        figures, [Bars(f"HiSAN, {name}", "reports a second", measured[name]) for name in measured]
    )
