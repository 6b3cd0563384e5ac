"""The audit's check of what a private bundle claims."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hpctl.config.arms import ARMS, name_by_file
from hpctl.privacy.findings import Finding
from hpctl.privacy.ledger import Ledger

_SUMMED = {
    name for arm in ARMS if arm.noise == "shared" for name in (arm.name, name_by_file(arm.name))
}


def claimed_budget(training: Mapping[str, Any]) -> tuple[float, float] | None:
    """The epsilon and delta in a manifest's account of its training."""
    privacy = training["privacy"]
    return (privacy["epsilon"], privacy["delta"]) if privacy else None


def check_budget(
    training: Mapping[str, Any], is_calibrated: bool, ledger: Ledger, cases: int
) -> Finding:
    """``cases`` are the registry's training cases."""
    check = "budget"
    privacy = training["privacy"]
    found = (
        f"By its manifest it was trained with differential privacy, at epsilon "
        f"{privacy['epsilon']:g} and delta {privacy['delta']:g} for each case with all its reports."
    )
    if training.get("arm") in _SUMMED:
        found += " This needs each registry to have added its noise, and no two to act together."
    found += f" {ledger.summary()}"
    if is_calibrated:
        return Finding(
            check,
            "fail",
            f"{found} But it holds a calibration, whose counts of cases have no noise.",
            "Send the bundle under models/, or a copy without autocode.json.",
        )
    if training.get("validation_loss") is not None:
        cure = "It stopped by validation cases, which the budget does not cover."
        return Finding(check, "review", found, cure)
    if privacy["delta"] * cases >= 1:
        cure = (
            "At this delta the proof would allow a whole case of this registry to show. Set "
            "train.privacy.delta well under one over its number of cases."
        )
        return Finding(check, "review", found, cure)
    return Finding(check, "pass", found)
