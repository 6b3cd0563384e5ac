"""What a benchmark returns, and the files that it becomes."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.plots import Chart, draw
from hpctl.errors import UserError
from hpctl.storage import write_text

_HEADER = {"format": "hpctl-benchmark", "version": 1}


@dataclass(frozen=True)
class Outcome:
    figures: Mapping[str, Any]
    charts: Sequence[Chart]


def _rounded(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _rounded(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_rounded, value))
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _caption(hardware: Mapping[str, Any], quick: bool) -> str:
    parts = [hardware["gpu"], hardware["processor"], f"{hardware['cores']} cores"]
    parts += [f"{hardware['ranks']} rank(s) on {hardware['nodes']} node(s)"]
    return (
        "Hardware measured: " + ", ".join(filter(None, parts)) + ". Quick run: tiny sizes" * quick
    )


def write_outcome(folder: Path, name: str, outcome: Outcome, setting: Mapping[str, Any]) -> None:
    """Figures that come from an earlier run bring that run's setting with them."""
    record = {**_HEADER, "benchmark": name, **setting, **_rounded(outcome.figures)}
    write_text(folder / f"{name}.json", json.dumps(record, indent=1) + "\n")
    if outcome.charts:
        draw(folder / f"{name}.svg", outcome.charts, _caption(record["hardware"], record["quick"]))


def read_outcome(folder: Path, name: str) -> dict[str, Any]:
    path = folder / f"{name}.json"
    try:
        record = dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError):
        record = {}
    if not _HEADER.items() <= record.items():
        raise UserError(f"{path} is missing, damaged or of another version. Run `{name}` first.")
    return record
