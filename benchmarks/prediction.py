"""Reports a second from raw text to codes: a bundle's ``predict``, against dense PyTorch.

hpctl loads the bundle anew in every round, so its tokeniser's cache starts empty.
"""

from __future__ import annotations

import argparse
from itertools import islice
from pathlib import Path

import torch

import hpctl
from benchmarks.dense_mtcnn import DenseMTCNN, pad
from benchmarks.timing import print_figures, rates
from hpctl.corpus.formats import Record, read_records
from hpctl.parallel.layout import available_cores
from hpctl.predicting import load_predictor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("reports", type=Path)
    options = parser.parse_args()
    records = islice(read_records(options.reports, ["text"]), 20_000)
    texts = [record.cells["text"] for record in records if isinstance(record, Record)]
    threads = available_cores()
    coder = load_predictor(options.bundle, torch.device("cpu"), threads)
    dense = DenseMTCNN(
        coder.model.settings, len(coder.model.terms.vocabulary), coder.model.class_counts
    ).eval()

    def ours() -> float:
        return len(hpctl.load_model(options.bundle, device="cpu").predict(texts))

    @torch.no_grad()
    def theirs() -> float:
        torch.set_num_threads(threads)
        some = texts[:: max(1, len(texts) // 128)][:128]
        for logits in dense(pad(coder.batch(some))):
            logits.softmax(dim=1).max(dim=1)
        return len(some)

    measured = rates({"hpctl": ours, "dense, padded": theirs}, rounds=3)
    rounded = {name: round(rate) for name, rate in measured.items()}
    print_figures({"reports": len(texts), "threads": threads, "reports_per_second": rounded})


if __name__ == "__main__":
    main()
