"""One registry's place in a ring: its config, its key, and what it has offered, agreed and seen."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpctl.config.load import load_config
from hpctl.config.schema import Config
from hpctl.corpus.reports import UNNAMED_REGISTRY
from hpctl.errors import UserError
from hpctl.events import say
from hpctl.handoff.offers import check_settings
from hpctl.parallel.group import Group, SharedError
from hpctl.privacy.findings import Audit, Finding
from hpctl.privacy.lists import check_marking
from hpctl.report.page import write_audit_page
from hpctl.storage import read_json, write_json
from hpctl.study.context import Context, open_context
from hpctl.study.features import cache_features


class AuditFailed(UserError):
    status = 1


@dataclass(frozen=True)
class Member:
    arguments: str  # the config and its overrides, as they go on a command line
    config: Config  # as it is written, with the whole ring in train.order
    context: Context  # of this registry alone

    @property
    def name(self) -> str:
        return self.context.layout.registries[0]

    @property
    def arm(self) -> str:
        return self.config.arms[0]

    @property
    def key_path(self) -> Path:
        return self.context.folder.ring / "key.pem"

    @property
    def shares_patient_words(self) -> bool:
        return self.arm.endswith("-corpus")

    def command(self, name: str) -> str:
        return f"hpctl ring {name} {self.arguments}"

    def settings(self) -> dict[str, Any]:
        """What every registry must have the same."""
        config, context = self.config, self.context
        recipe = context.recipe(context.routes[self.arm])
        recipe["train"]["hop_epochs"] = config.train.hop_epochs
        return {
            "arm": self.arm,
            "order": config.train.order,
            "tokeniser": context.problem.TOKENISER,
            **recipe,
        }

    def stored(self) -> dict[str, Any]:
        path = self.context.folder.ring / "state.json"
        return read_json(path, "ring-state") if path.exists() else {}

    def state(self) -> dict[str, Any]:
        """What is stored, which must still be for this config and these reports."""
        state = self.stored()
        if not state:
            raise UserError(
                f"{self.context.folder.root} has made no offer yet. Run: {self.command('offer')}"
            )
        check_settings(
            self.settings(),
            state["offer"]["settings"],
            "{} is not as it was in this registry's offer. Change it back.",
        )
        if state["reports"] != self.context.prepared.digest:
            raise UserError(
                "The reports, or data, are not as they were for this registry's offer. "
                "Change them back."
            )
        return state

    def store(self, state: Mapping[str, Any]) -> None:
        write_json(self.context.folder.ring / "state.json", "ring-state", state)

    def release(self, what: str, findings: list[Finding], override: bool) -> dict[str, Any]:
        """Write the audit's page, and stop if it failed. Returns what is signed about it."""
        findings = [check_marking(self.shares_patient_words), *findings]
        audit, page = (
            Audit(f"{what} of {self.name}", {self.name: findings}),
            self.context.folder.root / "audits" / f"{what.replace(' ', '-')}.html",
        )
        write_audit_page(page, audit)
        if audit.failed and not override:
            failures = Audit("", {self.name: [each for each in findings if each.status == "fail"]})
            raise AuditFailed(
                "\n".join(
                    [
                        f"The audit failed, so nothing was written to send. See {page}.",
                        *failures.lines(),
                        "To send it all the same, and have that recorded, add --override-audit.",
                    ]
                )
            )
        say(f"The audit {'failed and was overridden' if audit.failed else 'passed'}: {page}")
        return (
            {"overridden": audit.failed}
            if audit.failed
            else {"passed": [each.check for each in findings]}
        )


@contextmanager
def open_member(world: Group, path: Path, overrides: Mapping[str, object]) -> Iterator[Member]:
    config = world.each(lambda: load_config(path, overrides))
    arms = config.arms
    if (
        len(arms) != 1
        or not arms[0].startswith(("cyclic-", "acyclic-", "drop-"))
        or config.study.transfer
        or config.study.matrix
    ):
        raise SharedError(
            "A ring by hand-off runs one arm that travels. Set study.arms to, say, [cyclic-public]."
        )
    if config.study.seeds > 1 or config.study.orders > 1:
        raise SharedError(
            "A ring by hand-off trains one model. Remove study.seeds and study.orders."
        )
    alone = config.model_copy(update={"train": config.train.model_copy(update={"order": []})})
    with open_context(alone, world) as context:
        if len(context.layout.registries) > 1:
            raise SharedError(
                f"{path} has the reports of several registries. For a hand-off, each has a "
                "config of its own."
            )
        cache_features(context)
        if context.layout.registries == [UNNAMED_REGISTRY]:
            raise SharedError(
                f"{path} does not name its registry. Put its files under data.registries.NAME."
            )
        settings = [
            part
            for key, value in overrides.items()
            for part in ("--set", f"{key}={json.dumps(value)}")
        ]
        yield Member(shlex.join([str(path), *settings]), config, context)
