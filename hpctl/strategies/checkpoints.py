"""A flight's checkpoints. Each group writes and reads only what it holds."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hpctl.errors import UserError
from hpctl.events import say
from hpctl.parallel.group import Group, SharedError
from hpctl.parallel.ring import Weights, pack_sets, unpack_sets
from hpctl.storage import (
    LaterFormat,
    atomic,
    folder_name,
    partial_path,
    publish,
    read_json,
    value_digest,
    write_json,
    writing,
)
from hpctl.strategies.flights import Baton
from hpctl.strategies.pilot import Pilot

_MANIFEST = "manifest.json"


class Checkpoints:
    """Numbered folders, of which the last two good ones are kept. Every rank makes each call."""

    def __init__(self, pilot: Pilot, world: Group, group: Group, own: Sequence[str]) -> None:
        self._pilot, self._world, self._group, self._own = pilot, world, group, own
        self._folder, self._good = pilot.flight.folder, ""

    def _names(self) -> list[str]:
        return sorted((path.name for path in self._folder.glob("[0-9]" * 9)), reverse=True)

    def _write(self, folder: Path, batons: Sequence[Baton], legs: set[int]) -> list[Any]:
        entries = []

        def write(name: str, sets: Mapping[str, Weights], **entry: object) -> None:
            content = pack_sets(sets)
            with atomic(folder / f"{name}.safetensors") as building:
                building.write_bytes(content)
            digest = hashlib.sha256(content).hexdigest()
            entries.append({"file": f"{name}.safetensors", "sha256": digest, **entry})

        for baton in batons:
            write(str(baton.leg), baton.weights, registry=baton.turn.registry, baton=baton.state())
        for leg in legs:
            for name, stop in self._pilot.stops.get(leg, {}).items():
                held = {"optimizer": stop.trainer.optimizer.state(), "best": stop.best}
                write(f"{leg}-{folder_name(name)}", held, registry=name, leg=leg)
        return entries

    def save(self, batons: Sequence[Baton], legs: set[int]) -> None:
        """``batons`` are those with this group, and ``legs`` those of any baton."""
        world = self._world
        name = world.from_leader(lambda: f"{int(max(self._names(), default='0')) + 1:09}")
        folder = self._folder / name
        building = partial_path(folder)

        def finish(entries: list[Any]) -> None:
            content = {"parts": entries, "sha256": value_digest(entries)}
            write_json(building / _MANIFEST, "checkpoint", content)
            with writing(folder):
                publish(folder)
            for old in set(self._names()) - {name, self._good}:
                shutil.rmtree(self._folder / old)

        world.from_leader(lambda: shutil.rmtree(building, ignore_errors=True))
        try:
            shares = world.together(
                lambda: self._write(building, batons, legs) if self._group.is_leader else []
            )
            world.from_leader(lambda: finish([entry for share in shares for entry in share]))
        except SharedError:
            world.from_leader(lambda: shutil.rmtree(building, ignore_errors=True))
            raise
        self._good = name

    def _read(self, folder: Path) -> list[tuple[Any, dict[str, Weights]]] | None:
        """This group's parts, or None if one is damaged."""
        try:
            manifest = read_json(folder / _MANIFEST, "checkpoint")
            if value_digest(manifest["parts"]) != manifest["sha256"]:
                return None
            parts = []
            for entry in manifest["parts"]:
                if entry["registry"] in self._own:
                    content = (folder / entry["file"]).read_bytes()
                    if hashlib.sha256(content).hexdigest() != entry["sha256"]:
                        return None
                    parts.append((entry, unpack_sets(content)))
        except LaterFormat:
            raise
        except (UserError, OSError, KeyError):
            return None
        return parts

    def restore(self) -> list[Baton] | None:
        """This group's batons, from the latest checkpoint that is whole. None if there is none."""
        world, flight = self._world, self._pilot.flight
        for name in world.from_leader(self._names):
            folder = self._folder / name
            parts = world.each(lambda: self._read(folder))  # noqa: B023
            if all(world.gather(parts is not None)):
                break
            if world.is_leader:
                say(f"Checkpoint {folder} is damaged, so {flight.name} goes back to before it.")
        else:
            return None
        self._good, batons = name, []

        def install() -> None:
            for entry, sets in parts or []:
                if "baton" in entry:
                    batons.append(Baton.restored(flight, entry["baton"], sets))
                else:
                    stop = self._pilot.stops_of(entry["leg"])[entry["registry"]]
                    stop.trainer.optimizer.restore(sets.get("optimizer", {}))
                    stop.best = sets.get("best", {})

        world.together(install)
        return batons
