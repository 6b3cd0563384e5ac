"""Checking that a whole study fits each registry's ledger, before any arm of it spends."""

from __future__ import annotations

from hpctl.federation.private.releases import Releases
from hpctl.federation.workers import Workers
from hpctl.privacy.ledger import Ledger
from hpctl.study.folder import RunFolder
from hpctl.study.plan import Plan


def _unpaid(plan: Plan, folder: RunFolder, registry: str) -> dict[str, bool]:
    """The arms that would still be entered in its ledger, and whether each is Gaussian."""
    arms = {}
    for arm, route in plan.routes.items():
        if route.is_private and route.is_trained and registry in route.members:
            digest = plan.model_digest(arm)
            is_paid = Releases(folder.checkpoints(arm, digest), registry).is_paid(plan.config)
            if not (is_paid or folder.is_current(folder.model(arm), digest)):
                arms[arm] = bool(route.arm.noise)
    return arms


def check_ledgers(plan: Plan, workers: Workers, folder: RunFolder) -> None:
    """What is spent cannot be had back, so a run that cannot finish should spend nothing."""

    def check() -> None:
        for registry in workers.layout.own:
            if arms := _unpaid(plan, folder, registry):
                Ledger(plan.config, registry).check_room(arms)

    if plan.config.ledger.limit:
        workers.world.each(check)
