"""What a bundle stores in order to autocode: temperatures, and thresholds with their guarantee."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from hpctl.config.schema import Unit
from hpctl.errors import UserError
from hpctl.evaluation.thresholds import Choice
from hpctl.storage import read_json, write_json

# Apart from the manifest, so that it can be replaced in one step without training again.
CALIBRATION = "autocode.json"


@dataclass(frozen=True)
class Calibration:
    target: float
    assurance: float
    temperatures: dict[str, float]  # by task
    choices: dict[Unit, dict[str, Choice]]  # for each task and the whole report

    def summary(self, title: str) -> str:
        """The tasks that are autocoded, and why the others are not."""
        outcomes: dict[str, list[str]] = {"": []}
        for task, choice in self.choices["report"].items():
            outcomes.setdefault(choice.why_not, []).append(task)
        autocoded = ", ".join(outcomes.pop("")) or "nothing"
        return f"{title}: autocodes {autocoded}" + (
            f" (the rest: {'; '.join(outcomes)})" if outcomes else ""
        )

    def describe(self, unit: Unit = "report") -> Iterator[str]:
        promise = f"{self.target:.4g} accuracy with {self.assurance:.4g} assurance"
        for task, choice in self.choices[unit].items():
            if choice.threshold is None:
                yield f"{task}: nothing is autocoded at {promise}: {choice.why_not}"
            else:
                yield (
                    f"{task}: autocoded from confidence {choice.threshold:.4f}, for {promise} "
                    f"({choice.right:,} of {choice.cases:,} validation cases right)"
                )


def write_calibration(bundle: Path, calibration: Calibration, weights: str) -> None:
    choices = {
        unit: {task: choice._asdict() for task, choice in each.items()}
        for unit, each in calibration.choices.items()
    }
    write_json(
        bundle / CALIBRATION,
        "autocode",
        {"weights": weights, **asdict(calibration), "choices": choices},
    )


def read_calibration(bundle: Path, weights: str) -> Calibration | None:
    path = bundle / CALIBRATION
    if not path.exists():
        return None
    stored = read_json(path, "autocode")
    if stored.get("weights") != weights:
        raise UserError(f"{path} belongs to another model. Delete it, and run `hpctl calibrate`.")
    try:
        choices = {
            unit: {task: Choice(**choice) for task, choice in each.items()}
            for unit, each in stored["choices"].items()
        }
        return Calibration(stored["target"], stored["assurance"], stored["temperatures"], choices)
    except (KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged. Delete it, and run `hpctl calibrate`.") from None
