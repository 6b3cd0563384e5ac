"""Before the first hop: making an offer, and agreeing to everyone's."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from hpctl.errors import UserError
from hpctl.handoff.member import Member
from hpctl.handoff.offers import RingTerms
from hpctl.handoff.signing import Key
from hpctl.storage import folder_name, format_header, write_text
from hpctl.study.audit import Auditor


def _check_not_begun(member: Member) -> None:
    if member.stored().get("chain"):
        raise UserError(
            f"The ring in {member.context.folder.root} has begun. For a new one, choose "
            "another output."
        )


def make_offer(member: Member, override: bool) -> str:
    """Returns what to do next, as the other commands do."""
    _check_not_begun(member)
    context, name = member.context, member.name
    offer, auditor = (
        context.agreement.offer(context.routes[member.arm].vocabulary, name),
        Auditor(context, name),
    )
    findings = [
        *auditor.words(offer["words"], ()),
        auditor.labels(offer["labels"], bool(member.config.train.privacy)),
    ]
    audit, key = member.release("offer", findings, override), Key(member.key_path, create=True)
    signed = key.signed(
        {
            **format_header("offer"),
            "registry": name,
            "key": key.public,
            "holds_patient_data": member.shares_patient_words,
            "audit": audit,
            "settings": member.settings(),
            **offer,
        }
    )
    path = context.folder.outbox / f"offer-{folder_name(name)}.json"
    write_text(path, json.dumps(signed, indent=1, ensure_ascii=False) + "\n")
    member.store({"reports": context.prepared.digest, "offer": signed})
    return (
        f"Send {path} to every other registry. When you have theirs, run: "
        f"{member.command('agree')} OFFER..."
    )


def agree(member: Member, paths: Sequence[Path]) -> str:
    _check_not_begun(member)
    state = member.state()
    terms = RingTerms.agree(state["offer"], paths)
    member.store({**state, "offers": terms.offers})
    first, last = (
        list(terms.offers)[place] for place in (0, list(terms.offers).index(member.name) - 1)
    )
    overridden = [
        f"{name} overrode its audit."
        for name, offer in terms.offers.items()
        if "overridden" in offer.get("audit", {})
    ]
    following = (
        f"You start. Run: {member.command('hop')}"
        if first == member.name
        else f"When {last} sends you a bundle, run: {member.command('hop')} BUNDLE"
    )
    return "\n".join(
        [
            f"The ring is {', '.join(terms.offers)}. Its fingerprint is {terms.fingerprint}.",
            *overridden,
            "Check by another channel, such as the telephone, that every registry has the "
            "same fingerprint.",
            following,
        ]
    )
