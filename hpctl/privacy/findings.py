"""What an audit finds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Status = Literal["pass", "review", "fail"]


@dataclass(frozen=True)
class Finding:
    """It never holds a word that might be an identifier."""

    check: str
    status: Status
    found: str
    cure: str = ""
    words: tuple[str, ...] = ()  # public ones, for the page alone
    measured: tuple[tuple[float, ...], ...] = ()  # each figure in ``found``, with its interval


@dataclass(frozen=True)
class Audit:
    subject: str
    findings: dict[str, list[Finding]]  # by registry

    @property
    def failed(self) -> list[str]:
        return sorted(
            {
                each.check
                for found in self.findings.values()
                for each in found
                if each.status == "fail"
            }
        )

    @property
    def budgets(self) -> list[Finding]:
        """Each registry's check of the budget. There are none if the bundle claims none."""
        return [each for own in self.findings.values() for each in own if each.check == "budget"]

    @property
    def is_proved(self) -> bool:
        """Whether the bundle has a budget, and nothing speaks against it."""
        return {each.status for each in self.budgets} == {"pass"} and not self.failed

    def lines(self) -> list[str]:
        return [
            f"{registry}, {each.check}: {each.status.upper()}. {each.found} {each.cure}".strip()
            for registry, found in self.findings.items()
            for each in found
        ]
