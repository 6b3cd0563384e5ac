"""A registry's record of what it has released, which is written before anything leaves.

A second draw of noise for the same release would spend the budget twice, so a resumed job sends
what is recorded. The noise itself is never stored.
"""

from __future__ import annotations

import hashlib
import json
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hpctl.config.arms import Arm
from hpctl.config.schema import Config
from hpctl.errors import UserError
from hpctl.parallel.weights import Weights, pack_sets, unpack_sets
from hpctl.privacy.ledger import Ledger
from hpctl.storage import (
    check_format,
    folder_name,
    format_header,
    parse_json,
    write_bytes,
)


class Releases:
    """Each record is a line with the SHA-256 of the rest, a line of JSON, and any weights."""

    def __init__(self, folder: Path, registry: str) -> None:
        self._folder = folder / "released" / folder_name(registry)
        self._registry = registry

    def write(self, name: str, value: Any, sets: Mapping[str, Weights] | None = None) -> None:
        head = json.dumps({**format_header("release"), "value": value}).encode()
        content = b"\n".join([head, pack_sets(sets) if sets else b""])
        digest = hashlib.sha256(content).hexdigest().encode()
        write_bytes(self._folder / name, b"\n".join([digest, content]))

    def read(self, name: str) -> tuple[Any, dict[str, Weights]] | None:
        path = self._folder / name
        if not path.exists():
            return None
        digest, _, content = path.read_bytes().partition(b"\n")
        if hashlib.sha256(content).hexdigest().encode() != digest:
            raise UserError(
                f"{path} is damaged, and to draw its noise again would spend more. Restore it, or "
                f"delete {self._folder.parents[1]} to begin anew, which the ledger counts."
            )
        line, _, packed = content.partition(b"\n")
        head = parse_json(line)
        check_format(path, "release", head)
        return head["value"], unpack_sets(packed) if packed else {}

    def once(self, name: str, make: Callable[[], Any]) -> Any:
        """What was recorded under this name, or else what ``make`` gives, once that is recorded."""
        if recorded := self.read(name):
            return recorded[0]
        value = make()
        self.write(name, value)
        return value

    def is_paid(self, config: Config) -> bool:
        recorded = self.read("token")
        return recorded is not None and Ledger(config, self._registry).has(recorded[0])

    def pay(self, config: Config, arm: Arm) -> None:
        """The ledger counts the training once for as long as this record lasts."""
        token = self.once("token", lambda: secrets.token_hex(16))
        Ledger(config, self._registry).charge(token, arm.name, is_gaussian=bool(arm.noise))
