"""One registry's place in a ring: its config, its key, and what it has offered, agreed and seen."""

from __future__ import annotations

import json
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hpctl.config.arms import ALONE, Arm, name_by_file
from hpctl.config.load import load_config, read_tree
from hpctl.config.schema import Config
from hpctl.data.corpus.reports import UNNAMED_REGISTRY, identifiers_by_registry
from hpctl.data.shards.prepared import Corpus
from hpctl.errors import UserError
from hpctl.events import say
from hpctl.federation.agreement import Agreement, Offer
from hpctl.federation.arm_data import ArmData
from hpctl.federation.files.chain import DROP, Entry, Replay, most_transfers, transfers_in
from hpctl.federation.files.offers import RingTerms, check_settings
from hpctl.federation.files.sealing import Label
from hpctl.federation.routes import Route, route_of
from hpctl.federation.workers import Workers
from hpctl.parallel.group import Group, SharedError
from hpctl.parallel.layout import Layout
from hpctl.privacy.auditor import Auditor
from hpctl.privacy.findings import Audit, Finding
from hpctl.privacy.ledger import Ledger
from hpctl.privacy.lists import check_marking
from hpctl.report.page import write_audit_page
from hpctl.study.features import cache_features
from hpctl.study.folder import RunFolder
from hpctl.study.opening import open_study
from hpctl.study.plan import Plan
from hpctl.study.ring.home import Home
from hpctl.study.ring.limits import limits_of
from hpctl.study.train import arm_data, bundle_folder


class AuditFailed(UserError):
    status = 1


@dataclass(frozen=True)
class Member:
    arguments: str  # the config and its overrides, as they go on a command line
    config: Config  # as it is written, with the whole ring in train.order
    plan: Plan  # of this registry alone, like the next three
    corpus: Corpus
    workers: Workers
    folder: RunFolder

    @property
    def name(self) -> str:
        return self.corpus.registries[0]

    @property
    def arm(self) -> Arm:
        return next(arm for arm in self.config.arms if arm.travels)

    @property
    def is_private(self) -> bool:
        return self.config.is_private(self.arm)

    @property
    def home(self) -> Home:
        return Home(self.folder)

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.config, self.name)

    @cached_property
    def auditor(self) -> Auditor:
        (identifiers,) = identifiers_by_registry(self.config.data, [self.name]).values()
        return Auditor(self.config, self.corpus.shards(self.name), identifiers)

    @cached_property
    def _agreement(self) -> Agreement:
        """On this rank alone, since the leader asks without the others."""
        return Agreement(self.plan.config, Layout(Group(), [self.name]), self.corpus.shards)

    def own_lists(self) -> Offer:
        return self._agreement.for_arm(self.arm).offer(self.arm.vocabulary, self.name)

    def own_data(self) -> ArmData:
        """The arm as if this registry were alone. Under a budget, its ledger is charged."""
        return arm_data(self.plan, self.arm.name, self._agreement, self.folder, self.releases)

    @property
    def releases(self) -> Path:
        """Each other choice of settings is another training, with other releases."""
        return self.folder.ring / self.plan.model_digest(self.arm.name)[:12]

    def route_in(self, terms: RingTerms) -> Route:
        route = route_of(self.arm, self.config, list(terms.offers))
        if any(offer["version"] == 1 for offer in terms.offers.values()):  # which validates
            route = replace(route, legs=tuple(replace(leg, blind=False) for leg in route.legs))
        return replace(route, by_file=True)

    def replay(self, terms: RingTerms, chain: Sequence[Entry]) -> Replay:
        settings = self.config.for_arm(self.arm).train
        return Replay(self.route_in(terms), settings, chain, terms.listing)

    def has_own_model(self, chain: Sequence[Entry]) -> bool:
        """Whether it has trained a model that stays here, on a route where each keeps its own."""
        own = (entry for entry in chain if entry["registry"] == self.name)
        return not self.arm.shares_words and any("weights" in entry for entry in own)

    @property
    def ring_bundle(self) -> Path:
        route = self.plan.routes[self.arm.name]
        return bundle_folder(self.folder.model(name_by_file(self.arm.name)), route, self.name)

    def record_turn(
        self, terms: RingTerms, chain: Sequence[Entry], later: Label | None = None
    ) -> None:
        """Log whose turn it is, for `hpctl status`: after this chain, or by a ``later`` file."""
        replay = self.replay(terms, chain)
        turn = None if self.has_own_model(chain) else replay.turn.registry or None
        self.workers.log.record(
            "ring",
            ring=terms.fingerprint,
            turn=later.addressee if later else turn,
            turns=later.turns if later else len(chain),
            transfer=later.transfer if later else transfers_in(chain),
            drops=sum(entry["action"] == DROP for entry in chain),
            most=most_transfers(replay, chain),
        )

    def command(self, name: str) -> str:
        return f"hpctl ring {name} {self.arguments}"

    def settings(self) -> dict[str, Any]:
        """What every registry must have the same."""
        recipe = self.plan.recipe(self.plan.routes[self.arm.name])
        recipe["train"]["hop_epochs"] = self.config.for_arm(self.arm).train.hop_epochs
        return {
            "arm": self.arm.name,
            "order": self.config.train.order,
            "tokeniser": self.plan.encoder.tokeniser,
            **recipe,
        }

    def state(self) -> dict[str, Any]:
        """What is stored, which must still be for this config and these reports."""
        state = self.home.stored()
        if not state:
            raise UserError(
                f"{self.folder.root} has made no offer yet. Run: {self.command('offer')}"
            )
        offered = state["offer"]["settings"]
        check_settings(self.settings(), offered, "this registry's offer", "Change it back.")
        if state["reports"] != self.corpus.digest:
            raise UserError(
                "The reports, or data, are not as they were for this registry's offer. "
                "Change them back."
            )
        return state

    def release(self, what: str, findings: list[Finding], override: bool) -> dict[str, Any]:
        """Write the audit's page, and stop if it failed. Returns what is signed about it."""
        findings = [check_marking(self.arm.shares_patient_data), *findings]
        audit = Audit(f"{what} of {self.name}", {self.name: findings})
        page = self.folder.audits / f"{what.replace(' ', '-')}.html"
        write_audit_page(page, audit)
        if audit.failed and not override:
            failures = Audit("", {self.name: [each for each in findings if each.status == "fail"]})
            raise AuditFailed(
                "\n".join(
                    [
                        f"The audit failed, so nothing was written to send. See {page}.",
                        *failures.lines(),
                        "To send it all the same, and have that recorded, add --override-audit.",
                        "Or the others can go on without this registry, by hpctl ring drop.",
                    ]
                )
            )
        say(f"The audit {'failed and was overridden' if audit.failed else 'passed'}: {page}")
        limits = limits_of(self.config)
        if audit.failed:
            return {"overridden": audit.failed, "limits": limits}
        return {"passed": [each.check for each in findings], "limits": limits}


def _with_whole_epochs(path: Path, overrides: Mapping[str, object]) -> Config:
    """A recipe's short hops would take hundreds of transfers. A config may still ask for them."""
    config = load_config(path, overrides)
    is_stated = "hop_epochs" in read_tree(path, overrides).get("train", {})
    is_older = Home(RunFolder(config.output)).stored().get("offer", {}).get("version") == 1
    if is_stated or is_older:
        return config
    return load_config(path, {**overrides, "train.hop_epochs": math.ceil(config.train.hop_epochs)})


@contextmanager
def open_member(world: Group, path: Path, overrides: Mapping[str, object]) -> Iterator[Member]:
    config = world.each(lambda: _with_whole_epochs(path, overrides))
    arms = [arm for arm in config.arms if arm != ALONE]
    if len(arms) != 1 or not arms[0].travels or config.study.transfer or config.study.matrix:
        raise SharedError(
            "A ring by hand-off runs one arm that travels. Set study.arms to, say, [private-ring]."
        )
    if config.study.seeds > 1 or config.study.orders > 1 or config.study.leave_one_out:
        raise SharedError(
            "A ring by hand-off trains one model. Remove study.seeds, orders and leave_one_out."
        )
    alone = config.model_copy(update={"train": config.train.model_copy(update={"order": []})})
    with open_study(alone, world) as (plan, corpus, workers, folder):
        if len(corpus.registries) > 1:
            raise SharedError(
                f"{path} has the reports of several registries. For a hand-off, each has a "
                "config of its own."
            )
        cache_features(plan, corpus, workers, folder)
        if corpus.registries == [UNNAMED_REGISTRY]:
            raise SharedError(
                f"{path} does not name its registry. Put its files under data.registries.NAME."
            )
        settings = [
            part
            for key, value in overrides.items()
            for part in ("--set", f"{key}={json.dumps(value)}")
        ]
        yield Member(shlex.join([str(path), *settings]), config, plan, corpus, workers, folder)
