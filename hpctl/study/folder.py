"""A run's folder, and the stamps that say which of its outputs are current."""

from __future__ import annotations

import shutil
import stat
from datetime import datetime
from pathlib import Path
from typing import Any

from hpctl.errors import UserError
from hpctl.events import say
from hpctl.inputs import check_outputs
from hpctl.storage import (
    folder_name,
    link_or_copy,
    partial_path,
    publish,
    read_json,
    write_json,
    writing,
)


class RunFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.shards = root / "shards"
        self.features = root / "features"
        self.events = root / "events"
        self.record = root / "run.json"
        self.results = root / "results.csv"
        self.differences = root / "differences.csv"
        self.spread = root / "spread.csv"
        self.orders = root / "orders.csv"
        self.validation = root / "validation.csv"
        self.trace = root / "trace.csv"
        self.utilisation = root / "utilisation.csv"
        self.times = root / "times.csv"
        self.search = root / "search"
        self.claims = root / "claims"
        self.coverage = root / "coverage.csv"
        self.rejects = root / "rejects.csv"
        self.audits = root / "audits"
        self.ring = root / "ring"
        self.outbox = root / "outbox"
        self.curves = root / "tensorboard"
        self.page = root / "report.html"
        self._stamps = root / "stamps"
        self._superseded = root / "superseded" / datetime.now().strftime("%Y%m%d-%H%M%S-%f")

    def own_paths(self) -> list[Path]:
        """The files and folders that any study may replace, whatever its arms."""
        tables = [self.results, self.differences, self.spread, self.orders, self.validation]
        tables += [self.trace, self.utilisation, self.times, self.coverage, self.rejects]
        folders = [self.shards, self.features, self.events, self.claims, self._stamps]
        return [*tables, *folders, self.root / "checkpoints", self.record, self.page]

    def registry_shards(self, registry: str) -> Path:
        return self.shards / folder_name(registry)

    def model(self, arm: str) -> Path:
        return self.root / "models" / folder_name(arm)

    def calibrated(self, arm: str, registry: str) -> Path:
        """A registry's own copy of a private arm's bundle, which it has calibrated."""
        return self.root / "calibrated" / folder_name(arm) / folder_name(registry)

    def checkpoints(self, arm: str, digest: str) -> Path:
        return self.root / "checkpoints" / f"{folder_name(arm)}-{digest[:12]}"

    def choice(self, arm: str) -> Path:
        """What the stamp of an arm's choice among orders goes by."""
        return self.root / "choices" / folder_name(arm)

    def table(self, kind: str, arm: str) -> Path:
        """``predictions``, or another table that predicting writes."""
        return self.root / kind / f"{folder_name(arm)}.csv"

    def create(self) -> None:
        """For its owner alone. A folder that holds other things is left as it is."""
        try:
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            if not any(self.root.iterdir()):
                self.root.chmod(stat.S_IMODE(self.root.stat().st_mode) & ~0o077)
            self._stamps.mkdir(exist_ok=True)
        except OSError as error:
            raise UserError(
                f"output: cannot make {self.root} a folder of your own ({error.strerror}). "
                "Choose another."
            ) from None

    def _stamp(self, output: Path) -> Path:
        return self._stamps / f"{'.'.join(output.relative_to(self.root).parts)}.json"

    def is_current(self, output: Path, inputs: str) -> bool:
        """Whether ``output`` was finished, from inputs with this digest."""
        stamp = self._stamp(output)
        return output.exists() and stamp.exists() and read_json(stamp, "stamp")["inputs"] == inputs

    def has_stamp(self, output: Path) -> bool:
        return self._stamp(output).exists()

    def details(self, output: Path) -> dict[str, Any]:
        return dict(read_json(self._stamp(output), "stamp")["details"])

    def details_from(self, output: Path, inputs: str) -> dict[str, Any] | None:
        """If ``output`` was ever finished from these inputs, even if it is now gone."""
        stamp = self._stamp(output)
        is_theirs = stamp.exists() and read_json(stamp, "stamp")["inputs"] == inputs
        return self.details(output) if is_theirs else None

    def stamp(self, output: Path, inputs: str, **details: object) -> None:
        write_json(self._stamp(output), "stamp", {"inputs": inputs, "details": details})

    def note(self, key: str, digest: str) -> None:
        """Remember a digest, such as that of the reports that some weights were trained on."""
        self.stamp(self.root / "notes" / key, digest)

    def noted(self, key: str) -> str | None:
        stamp = self._stamp(self.root / "notes" / key)
        return read_json(stamp, "stamp")["inputs"] if stamp.exists() else None

    def install(self, bundles: Path, output: Path, inputs: str) -> None:
        """Make a copy of ``bundles`` the finished ``output``."""
        self.make_way(output)
        with writing(output):
            link_or_copy(bundles, partial_path(output))
            publish(output)
        self.stamp(output, inputs)

    def make_way(self, output: Path) -> None:
        """Clear an interrupted attempt at ``output``, and move finished work aside."""
        check_outputs(output, partial_path(output))
        if partial_path(output).is_dir():
            shutil.rmtree(partial_path(output))
        if output.exists():
            aside = self._superseded / output.relative_to(self.root)
            with writing(aside):
                output.rename(aside)
            say(f"{output} came from other inputs, and is now {aside}.")
        self._stamp(output).unlink(missing_ok=True)
