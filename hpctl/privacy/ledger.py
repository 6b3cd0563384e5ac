"""A registry's record of what its cases have spent: one file for each private training."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from hpctl.config.schema import Config
from hpctl.data.corpus.names import name_key
from hpctl.errors import UserError
from hpctl.events import say
from hpctl.privacy.accounting import epsilon_of, mu_of
from hpctl.storage import folder_name, read_json, write_json


class _Cost(NamedTuple):
    mu: float = 0.0
    epsilon: float = 0.0
    delta: float = 0.0


def _cost_of(entry: Mapping[str, Any]) -> _Cost:
    if entry["mu"]:
        return _Cost(mu=float(entry["mu"]))
    return _Cost(epsilon=float(entry["epsilon"]), delta=float(entry["delta"]))


class Ledger:
    """It takes every training to have used every case, so it never counts too little."""

    def __init__(self, config: Config, registry: str) -> None:
        self._config = config
        self._registry = registry
        self._limit = config.ledger.limit or math.inf
        root = config.ledger.folder or config.output.absolute().parent / "ledger"
        self.folder = root / folder_name(name_key(registry))

    def _cost(self, path: Path) -> _Cost:
        try:
            return _cost_of(read_json(path, "ledger"))
        except (UserError, KeyError, TypeError, ValueError):
            raise UserError(
                f"{path} cannot be read, so what was spent is unknown. Restore it."
            ) from None

    def spent(self, planned: Iterable[Mapping[str, Any]] = ()) -> tuple[float, float, int]:
        """Epsilon, delta, and the number of trainings, with any ``planned`` entries.

        Those that have a mu compose exactly. The budgets of any others are added to theirs.
        """
        costs = [*map(self._cost, self.folder.glob("*.json")), *map(_cost_of, planned)]
        squares = sum(cost.mu**2 for cost in costs)
        epsilon = sum(cost.epsilon for cost in costs)
        delta = sum(cost.delta for cost in costs)
        if squares:
            epsilon += epsilon_of(math.sqrt(squares), self._config.ledger.delta)
            delta += self._config.ledger.delta
        return epsilon, delta, len(costs)

    def summary(self) -> str:
        epsilon, delta, count = self.spent()
        return (
            f"The cases of {self._registry} have spent epsilon {epsilon:.3g} at delta {delta:.2g} "
            f"on private trainings, by the {count:,} {'entry' if count == 1 else 'entries'} in "
            f"{self.folder}."
        )

    def _entry(self, arm: str, is_gaussian: bool) -> dict[str, Any]:
        privacy = self._config.train.privacy
        assert privacy
        return {
            "time": datetime.now().isoformat(timespec="seconds"),
            "run": str(self._config.output.absolute()),
            "arm": arm,
            "epsilon": privacy.epsilon,
            "delta": privacy.delta,
            "mu": mu_of(privacy.epsilon, privacy.delta) if is_gaussian else None,
        }

    def _refusal(self, total: float, arms: Iterable[str]) -> UserError:
        return UserError(
            f"{', '.join(arms)} would bring epsilon to {total:.3g}, and ledger.limit is "
            f"{self._limit:g}. {self.summary()} Lower train.privacy.epsilon, or train fewer models."
        )

    def check_room(self, arms: Mapping[str, bool]) -> None:
        """Refuse arms that together would pass the limit. Each says whether it is Gaussian."""
        planned = [self._entry(arm, is_gaussian) for arm, is_gaussian in arms.items()]
        total = self.spent(planned)[0]
        if total > self._limit:
            raise self._refusal(total, arms)

    def has(self, token: str) -> bool:
        return (self.folder / f"{token}.json").exists()

    def charge(self, token: str, arm: str, is_gaussian: bool) -> None:
        """Enter the config's training, once for each token, unless that would pass the limit."""
        if self.has(token):
            return
        path = self.folder / f"{token}.json"
        # Written first, so that of two jobs at once each counts the other's.
        write_json(path, "ledger", self._entry(arm, is_gaussian))
        try:
            total = self.spent()[0]
        except UserError:
            path.unlink()
            raise
        if total > self._limit:
            path.unlink()
            raise self._refusal(total, [arm])
        say(f"{arm}: {self.summary()}")

    def _ring_path(self, fingerprint: str) -> Path:
        return self.folder / "rings" / f"{fingerprint.replace(' ', '')}.json"

    def note_sent(self, fingerprint: str, turns: int) -> None:
        """Keep how far a ring by hand-off has come, which a run's folder from a backup forgets."""
        if turns > self.turns_sent(fingerprint):
            write_json(self._ring_path(fingerprint), "ledger", {"turns": turns})

    def turns_sent(self, fingerprint: str) -> int:
        path = self._ring_path(fingerprint)
        return int(read_json(path, "ledger")["turns"]) if path.exists() else 0
