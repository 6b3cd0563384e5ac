"""Membership inference: can a case's loss tell whether the model trained on it?"""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import rankdata

from hpctl.config.schema import AuditSettings
from hpctl.models.base import Model
from hpctl.privacy.findings import Finding
from hpctl.shards.batch import NO_LABEL
from hpctl.shards.examples import Examples
from hpctl.streams import generator

Losses = NDArray[np.float64]
_MOST_CASES, _RESAMPLES = 1000, 500
_FALSE_POSITIVES = 0.01


@torch.no_grad()
def case_losses(model: Model, examples: Examples) -> Losses:
    """For a sample of cases, the mean loss of their known labels. A case with none has no loss."""
    cases, losses = examples.by_case(), []
    for case in generator("membership").permutation(len(cases))[:_MOST_CASES]:
        batch = examples.batch(cases[case])
        if known := np.count_nonzero(batch.labels != NO_LABEL):
            losses.append(model.loss(batch).item() / known)
    return np.array(losses)


def attack(members: Losses, others: Losses) -> tuple[float, float]:
    """The AUC of calling low losses members, and the share found at 1% false positives or fewer."""
    ranks = rankdata(-np.concatenate([members, others]))[: len(members)]
    auc = (ranks.mean() - (len(members) + 1) / 2) / len(others)
    bar = np.sort(others)[int(_FALSE_POSITIVES * len(others))]
    return float(auc), float((members < bar).mean())


def check_membership(members: Losses, others: Losses, settings: AuditSettings) -> Finding:
    """It passes only if the whole of each interval is within its limit."""
    check = "membership"
    if not (
        len(members) and len(others) and np.isfinite(members).all() and np.isfinite(others).all()
    ):
        return Finding(
            check,
            "fail",
            "There are no usable losses for training and held-out cases, so it could not be "
            "measured.",
        )
    random = generator("membership", "resamples")
    resampled = [
        attack(random.choice(members, len(members)), random.choice(others, len(others)))
        for _ in range(_RESAMPLES)
    ]
    (auc, rate), (low, high) = (
        attack(members, others),
        np.percentile(resampled, [2.5, 97.5], axis=0),
    )
    found = (
        f"Telling {len(members):,} training cases from {len(others):,} held-out ones by their "
        "loss gives an AUC of "
        f"{auc:.3f} ({low[0]:.3f} to {high[0]:.3f}; limit {settings.max_auc:g}), and finds "
        f"{rate:.1%} of them at 1% "
        f"false positives ({low[1]:.1%} to {high[1]:.1%}; limit {settings.max_true_positives:.0%})."
    )
    measured = tuple(zip((auc, rate), low.tolist(), high.tolist(), strict=True))
    if high[0] <= settings.max_auc and high[1] <= settings.max_true_positives:
        return Finding(check, "pass", found, measured=measured)
    return Finding(
        check,
        "fail",
        found,
        "Agree on other limits under audit, or begin again with fewer epochs, more held-out "
        "cases or train.privacy.",
        measured=measured,
    )
