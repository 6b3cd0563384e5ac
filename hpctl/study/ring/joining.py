"""Before the first hop: making an offer, and agreeing to everyone's."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from hpctl.errors import UserError
from hpctl.federation.files.offers import RingTerms
from hpctl.privacy.secure_sum import share_of_noise
from hpctl.storage import folder_name, format_header, write_text
from hpctl.study.ring.forecast import forecast
from hpctl.study.ring.limits import departures
from hpctl.study.ring.member import Member


def _check_not_begun(member: Member) -> None:
    if {"chain", "received"} & member.home.stored().keys():
        raise UserError(
            f"The ring in {member.folder.root} has begun. Go on with hpctl ring watch or hop. For "
            "a new one, choose another output."
        )


def make_offer(member: Member, override: bool) -> str:
    """Write this registry's offer. Returns what to do next, as the other commands do.

    Its words and labels are audited now, but they travel later, encrypted.
    """
    _check_not_begun(member)
    name, home = member.name, member.home
    lists = member.own_lists()
    findings = [
        *member.auditor.words(lists["words"], ()),
        member.auditor.labels(lists["labels"], member.is_private),
    ]
    audit = member.release("offer", findings, override)
    key = home.key(create=True)
    signed = key.signed(
        {
            **format_header("offer"),
            "registry": name,
            "key": key.public,
            "recipient": home.identity(create=True).recipient,
            "holds_patient_data": member.arm.shares_patient_data,
            "audit": audit,
            "settings": member.settings(),
            "tasks": list(lists["labels"]),
            **member.own_data().offer(name),
        }
    )
    path = member.folder.outbox / f"offer-{folder_name(name)}.json"
    write_text(path, json.dumps(signed, indent=1, ensure_ascii=False) + "\n")
    home.store({"reports": member.corpus.digest, "offer": signed})
    return (
        f"Send {path} to every other registry. When you have theirs, run: "
        f"{member.command('agree')} OFFER..."
    )


def agree(member: Member, paths: Sequence[Path]) -> str:
    _check_not_begun(member)
    state = member.state()
    terms = RingTerms.agree(state["offer"], paths)
    if member.arm.noise == "shared":
        share_of_noise(len(terms.offers))
    member.home.store({**state, "offers": terms.offers})
    member.record_turn(terms, [])
    order = list(terms.offers)
    first = [*terms.listing, *order][0]
    lines = [
        f"The ring is {', '.join(order)}. Its fingerprint is {terms.fingerprint}.",
        *forecast(member, terms),
        *departures(member.config, terms.offers.values()),
    ]
    if not terms.is_sealed:
        lines.append(
            "An offer is from an older hpctl, so no bundle will be encrypted. For that, every "
            "registry must upgrade, and offer again."
        )
    lines.append(
        "Check by another channel, such as the telephone, that every registry has the same "
        "fingerprint."
    )
    if first == member.name:
        lines.append(f"You start. Run: {member.command('hop')}")
    else:
        lines.append(f"When a bundle comes to you, run: {member.command('hop')} BUNDLE")
    lines.append(f"Or leave it all to: {member.command('watch')} --exchange FOLDER")
    return "\n".join(lines)
