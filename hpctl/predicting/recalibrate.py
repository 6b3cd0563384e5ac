"""Calibrating a bundle again, on a registry's own labelled reports."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import torch

from hpctl.config.data import Data
from hpctl.config.load import validated
from hpctl.config.schema import Autocode
from hpctl.corpus.codes import canonical_label
from hpctl.corpus.formats import BadRecord
from hpctl.corpus.reports import Report, kept_reports, read_reports
from hpctl.corpus.sources import sources_of
from hpctl.errors import UserError
from hpctl.events import say
from hpctl.models.bundle import weights_digest
from hpctl.parallel.group import Group
from hpctl.parallel.layout import available_cores
from hpctl.predicting import load_predictor
from hpctl.predicting.base import in_batches
from hpctl.predicting.calibrating import Sample, calibrate
from hpctl.predicting.calibration import write_calibration
from hpctl.predicting.coder import Coder
from hpctl.shards.batch import Batch
from hpctl.storage import owner_only, partial_path, publish


def _sample(coder: Coder, data: Data) -> Sample:
    (source,) = sources_of(data)
    ids, cases, codes, dropped = [], [], [], 0
    for report in read_reports(source, data):
        if isinstance(report, BadRecord):
            raise UserError(f"{report.where}: {report.why}")
        if isinstance(report, Report) and report.dropped:
            dropped += 1
        elif isinstance(report, Report):
            ids.append(report.id)
            cases.append(report.case)
            codes.append(list(map(canonical_label, coder.tasks, report.labels)))
    say(
        f"Read {len(ids):,} reports"
        + (f"; {dropped:,} more have no single label record." if dropped else ".")
    )
    if not ids:
        raise UserError(f"{data.reports} has no labelled reports.")

    def batches() -> Iterator[tuple[slice, Batch]]:
        done = 0
        for texts in in_batches(report.text for report in kept_reports(source, data)):
            yield slice(done, done + len(texts)), coder.batch(texts)
            done += len(texts)

    return Sample(coder, batches, ids, cases, np.array(codes, object))


def recalibrate(bundle: Path, out: Path, data: Mapping[str, object], settings: Autocode) -> None:
    """Write a copy of the bundle. ``data`` is a config's section of that name, less its tasks."""
    if out.exists():
        raise UserError(f"{out} exists. Choose a new folder for --out.")
    coder = load_predictor(bundle, torch.device("cpu"), available_cores(), calibrated=False)
    if not isinstance(coder, Coder):
        raise UserError(f"{bundle} is a tagger. Only a classifier is calibrated.")
    sample = _sample(coder, validated(Data, {**data, "tasks": coder.tasks}, "hpctl calibrate"))
    calibration = calibrate({"": sample}, settings, Group(), pool=dict)[""]
    with owner_only():
        shutil.rmtree(partial_path(out), ignore_errors=True)
        shutil.copytree(bundle, partial_path(out))
        write_calibration(partial_path(out), calibration, weights_digest(bundle))
        publish(out)
    for line in (*calibration.describe(), f"Wrote {out}."):
        say(line)
