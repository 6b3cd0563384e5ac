"""From raw text to codes."""

from __future__ import annotations

import torch

import hpctl
from benchmarks.bench import Bench
from benchmarks.dense_mtcnn import dense_like, pad
from benchmarks.outcome import Outcome
from benchmarks.plots import Bars
from benchmarks.timing import rates
from hpctl.predicting import load_predictor


def prediction(bench: Bench) -> Outcome:
    """A bundle's `predict`, against the same tokeniser with dense PyTorch.

    hpctl loads the bundle anew in every round, so its tokeniser's cache starts empty.
    """
    texts, bundle = bench.texts(), bench.bundle()
    coder = load_predictor(bundle, bench.device, bench.threads)
    dense = dense_like(coder.model).eval()

    def ours() -> float:
        return len(hpctl.load_model(bundle, device=str(bench.device)).predict(texts))

    @torch.no_grad()
    def theirs() -> float:
        torch.set_num_threads(bench.threads)
        some = texts[:: max(1, len(texts) // 128)][:128]
        for logits in dense(pad(coder.batch(some)).to(bench.device)):
            logits.softmax(dim=1).max(dim=1)
        return len(some)

    measured = rates({"dense, padded": theirs, "hpctl": ours}, bench.rounds(3), bench.device)
    figures = {"reports": len(texts), "threads": bench.threads, "reports_per_second": measured}
    ratio = measured["hpctl"] / measured["dense, padded"]
    return Outcome(
        {**figures, "times_dense": ratio}, [Bars("Predicting", "reports a second", measured)]
    )
