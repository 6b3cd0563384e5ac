"""A bundle's visit to a registry: check it, take this registry's turns, and send it on."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, cast

from safetensors.torch import load

from hpctl.errors import UserError
from hpctl.handoff.member import Member
from hpctl.handoff.offers import RingTerms
from hpctl.handoff.parcel import Parcel, Refused, digest_of, link_to, read_parcel
from hpctl.handoff.signing import Key
from hpctl.handoff.turns import turns_along
from hpctl.handoff.work import Work
from hpctl.models.base import Model
from hpctl.parallel.ring import pack_weights
from hpctl.storage import (
    atomic,
    folder_name,
    partial_path,
    publish,
)
from hpctl.strategies.flights import Trained
from hpctl.strategies.progress import Turn, share_of_mean
from hpctl.strategies.routes import plan_routes
from hpctl.strategies.stops import blended
from hpctl.study.agreement import Agreement, Offer
from hpctl.study.audit import Auditor
from hpctl.study.calibrate import calibrate_arm
from hpctl.study.evaluate import evaluate
from hpctl.study.materials import ArmMaterials
from hpctl.study.reporting import show_results
from hpctl.study.train import bundle_folder, store_model


class Visit:
    """Nothing is remembered until the outgoing bundle is written, so a visit can be redone."""

    def __init__(self, member: Member, override: bool) -> None:
        self._member, self._override, self._name = member, override, member.name
        context = self._context = member.context
        self._world, self._folder = context.world, context.folder
        self._state = self._world.each(self._agreed_state)
        self._terms, self._key = (
            RingTerms(self._state["offers"]),
            self._world.each(lambda: Key(member.key_path)),
        )
        self._route = plan_routes(member.config, list(self._terms.offers))[member.arm]
        # Under a name of its own, so that it never passes for a model trained here alone.
        self._arm = f"ring-{member.arm}"
        context.routes = {self._arm: self._route}
        offers = cast(dict[str, Offer], self._terms.offers)
        self._materials = ArmMaterials(
            context,
            self._route,
            Agreement(context.problem, context.layout, context.shards_of, offers),
        )
        self._work = Work(context, self._arm, self._materials, self._state.get("optimizer"))
        self._layers = self._route.legs[-1].arrives or None  # those that travel
        self._parcel = Parcel([], {})

    def _agreed_state(self) -> dict[str, Any]:
        state = self._member.state()
        if "offers" not in state:
            raise UserError(f"No ring is agreed yet. Run: {self._member.command('agree')} OFFER...")
        return state

    def _turns(self) -> list[Turn]:
        return turns_along(self._route, self._context.config.train, self._parcel.chain)

    def _model(self, weights: str | None) -> Model:
        model = self._materials.new_model(self._name)
        model.use_threads(self._context.threads(all_at_work=False))
        model.adopt(load(self._parcel.weights[weights]) if weights else {})
        return model

    def _receive(self, path: Path | None) -> Parcel:
        seen, first = self._state.get("chain", []), self._route.legs[0].hops[0]
        sent = f" What to do next: {self._state.get('next')}"
        if not path:
            if seen or self._name != first:
                raise UserError(
                    (
                        f"Only {first} starts without a bundle, and only once. Give the bundle "
                        "that you received."
                    )
                    + sent * bool(seen)
                )
            return Parcel([], {})
        parcel = read_parcel(path, self._terms, self._model(None).weights(self._layers))
        chain, turns = (
            parcel.chain,
            turns_along(self._route, self._context.config.train, parcel.chain),
        )
        if chain == seen[: len(chain)]:
            raise Refused(path, "replayed", f"this registry has already dealt with it.{sent}")
        if chain[: len(seen)] != seen:
            raise Refused(
                path, "out of order", "it leaves out turns that this registry has seen or taken."
            )
        if len(turns) <= len(chain):
            raise Refused(
                path, "out of order", f"turn {len(turns)} is not the one that the route has there."
            )
        if turns[-1].action != "done" and turns[-1].registry != self._name:
            raise Refused(
                path,
                "out of order",
                f"the next turn is that of {turns[-1].registry}. Send it there.",
            )
        if parcel.weights.keys() != turns[-1].needed:
            raise Refused(
                path, "altered", "it does not hold just the weights that its chain calls for."
            )
        return parcel

    def _take(self, turn: Turn) -> dict[str, Any]:
        """Returns what the chain records of the turn."""
        model = self._model(turn.weights)
        if turn.action == "validate":
            return {"loss": self._work.validate(model)}
        record = self._work.train(turn, model, link_to(self._parcel.chain, self._terms))
        audit = self._world.from_leader(lambda: self._audit(model, self._model(turn.weights)))
        if not self._route.shared_model:
            self._install(Trained(turn.leg, model, record["epochs"], record["loss"]))
        leaving = {"weights": model.weights(self._layers)}
        if turn.action == "train" and (share := share_of_mean(turn, self._context.config.train)):
            mean = load(self._parcel.weights[turn.mean]) if turn.mean else None
            leaving["mean"] = dict(blended(mean, leaving["weights"], share))
        for name, weights in leaving.items():
            packed = pack_weights(weights)
            record[name] = digest_of(packed)
            self._parcel.weights[record[name]] = packed
        return {**record, "audit": audit}

    def _audit(self, model: Model, before: Model) -> dict[str, Any]:
        auditor, private = (
            Auditor(self._context, self._name),
            bool(self._context.config.train.privacy),
        )
        own = self._terms.offers[self._name]
        findings = [auditor.labels(own["labels"], private), auditor.membership(model)]
        if self._route.shared_model:  # otherwise the words and their rows stay here
            words = model.terms.vocabulary.words[1:]
            findings[:0] = [
                *auditor.words(words, set(words) - set(own["words"])),
                auditor.changed_rows(model, before, private),
            ]
        return self._member.release(f"turn {len(self._parcel.chain) + 1}", findings, self._override)

    def _install(self, trained: Trained) -> None:
        context, output = self._context, self._folder.model(self._arm)

        def write() -> None:
            self._folder.make_way(output)
            ring = {
                "hashes": self._terms.hashes,
                "keys": {name: offer["key"] for name, offer in self._terms.offers.items()},
                "chain": self._parcel.chain,
            }
            store_model(context, self._arm, partial_path(output), trained, self._name, ring=ring)
            publish(output)
            self._folder.stamp(output, context.model_digest(self._arm))

        self._world.from_leader(write)
        calibrate_arm(context, self._arm)
        if context.prepared.census[self._name]["kept"]["test"]:
            evaluate(context)
            show_results(context, with_page=True)

    def _send(self, turn: Turn, took_turns: bool) -> str:
        chain, member = self._parcel.chain, self._member
        addressee = "final" if turn.action == "done" else f"for-{folder_name(turn.registry)}"
        path = self._folder.outbox / f"{len(chain):04}-{addressee}.hpctl"
        model = bundle_folder(self._folder.model(self._arm), self._route, self._name)
        if turn.action != "done":
            message = (
                f"Send {path} to {turn.registry}. When a bundle comes to you, run: "
                f"{member.command('hop')} BUNDLE"
            )
        elif took_turns and self._route.shared_model:
            message = (
                f"The ring is finished, and its model is in {model}. Send {path} to every other "
                "registry."
            )
        else:
            message, took_turns = f"The ring is finished, and its model is in {model}.", False
        if took_turns:
            with atomic(path) as building:
                building.write_bytes(
                    Parcel(
                        chain, {digest: self._parcel.weights[digest] for digest in turn.needed}
                    ).to_bytes(self._terms)
                )
        optimizer = self._work.store_optimizer()
        member.store({**self._state, "chain": chain, "next": message, "optimizer": optimizer})
        self._work.clear()
        return message

    def run(self, path: Path | None) -> str:
        """Returns what to do next."""
        self._parcel = self._world.each(lambda: self._receive(path))
        chain, received = self._parcel.chain, len(self._parcel.chain)
        while (turn := self._turns()[-1]).registry == self._name and turn.action != "done":
            entry = {
                "after": link_to(chain, self._terms),
                "registry": self._name,
                "action": turn.action,
                **self._take(turn),
            }
            if not math.isfinite(entry.get("loss", 0)):
                raise UserError(
                    "The loss is not finite. Lower train.optimizer.learning_rate, and begin "
                    "a new ring."
                )
            chain.append(self._key.signed(entry))
        if turn.action == "done" and self._route.shared_model:
            converged = chain[-1]["action"] == "converge"
            best = (
                (chain[-1]["epochs"], chain[-1]["loss"])
                if converged
                else (turn.schedule.best_epochs, turn.schedule.best_loss)
            )
            self._install(Trained(turn.leg, self._model(turn.weights), *best))
        overriding = sorted(
            {entry["registry"] for entry in chain if "overridden" in entry.get("audit", {})}
        )
        notice = f"The audit was overridden at: {', '.join(overriding)}.\n" * bool(overriding)
        return notice + self._world.from_leader(lambda: self._send(turn, len(chain) > received))
