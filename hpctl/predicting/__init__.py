"""Using a bundle on new reports."""

from __future__ import annotations

from pathlib import Path

import torch

from hpctl.models.bundle import load_bundle, weights_digest
from hpctl.models.mtcnn import MTCNN
from hpctl.models.tagger import Tagger
from hpctl.predicting.calibration import read_calibration
from hpctl.predicting.coder import Coder
from hpctl.predicting.span_finder import SpanFinder


def load_predictor(
    folder: Path, device: torch.device, threads: int, calibrated: bool = True
) -> Coder | SpanFinder:
    model = load_bundle(folder).to(device)
    if isinstance(model, MTCNN):
        return Coder(
            model, threads, read_calibration(folder, weights_digest(folder)) if calibrated else None
        )
    assert isinstance(model, Tagger)
    return SpanFinder(model, threads)
