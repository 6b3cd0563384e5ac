"""The offers that registries exchange, and the terms of the ring that follow from them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpctl.errors import UserError
from hpctl.handoff.signing import is_signed_by
from hpctl.storage import check_format, value_digest

MAX_OFFER_BYTES = 64 << 20


def _is_text_map(value: object, depth: int) -> bool:
    return (
        isinstance(value, dict) and all(_is_text_map(each, depth - 1) for each in value.values())
        if depth
        else isinstance(value, str)
    )


def read_offer(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_OFFER_BYTES:
            raise UserError(
                f"{path} is over the limit of {MAX_OFFER_BYTES >> 20} MiB for an offer."
            )
        offer = dict(json.loads(path.read_bytes()))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError, RecursionError):
        raise UserError(f"{path} is truncated, or is not an offer. Have it sent again.") from None
    check_format(path, "offer", offer)
    words = offer.get("words")
    well_formed = isinstance(words, list) and all(
        isinstance(each, str) for each in [*words, offer.get("registry")]
    )
    if not (
        well_formed
        and _is_text_map(offer.get("labels"), 2)
        and is_signed_by(offer.get("key"), offer)
    ):
        raise UserError(f"{path} was altered: its signature does not match. Have it sent again.")
    return offer


def _difference(ours: object, theirs: object, key: str) -> str:
    """The dotted key of the first setting that differs."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        name = next(name for name in sorted({*ours, *theirs}) if ours.get(name) != theirs.get(name))
        return _difference(ours.get(name, {}), theirs.get(name, {}), f"{key}.{name}".lstrip("."))
    return key


def check_settings(ours: Mapping[str, Any], theirs: object, complaint: str) -> None:
    """``complaint`` has a ``{}`` for the key."""
    if ours != theirs:
        raise UserError(complaint.replace("{}", _difference(ours, theirs, "") or "everything"))


@dataclass(frozen=True)
class RingTerms:
    offers: dict[str, dict[str, Any]]  # by registry, in the order of the ring

    @classmethod
    def agree(cls, own: Mapping[str, Any], paths: Sequence[Path]) -> RingTerms:
        offers = {own["registry"]: dict(own)}
        for path in paths:
            offer = read_offer(path)
            name = offer["registry"]
            if offers.setdefault(name, offer) != offer:
                raise UserError(
                    f"{path} is a second, different offer from '{name}'. Give each registry's "
                    "latest, once."
                )
            check_settings(
                own["settings"],
                offer.get("settings"),
                f"{path} was made with another {{}}. Agree on it, and offer again.",
            )
            if list(offer["labels"]) != list(own["labels"]):
                raise UserError(
                    f"{path} offers labels for other tasks. Agree on data.tasks, and offer again."
                )
        order = own["settings"]["order"] or sorted(offers)
        for name in sorted({*order} ^ {*offers}):
            cure = "Add its offer" if name in order else "Add it there, or leave out its offer"
            raise UserError(
                f"Registry '{name}' is in only one of train.order and these offers. {cure}."
            )
        if len(offers) < 2:
            raise UserError("A ring needs the offer of at least one other registry.")
        return cls({name: offers[name] for name in order})

    @property
    def hashes(self) -> dict[str, str]:
        """Of all that a bundle's receiver must have agreed to."""
        offers = self.offers.values()
        settings = next(iter(offers))["settings"]
        return {
            "vocabulary": value_digest(
                [settings["vocabulary"], [offer["words"] for offer in offers]]
            ),
            "labels": value_digest([offer["labels"] for offer in offers]),
            "tokeniser": value_digest(settings["tokeniser"]),
            "settings": value_digest(settings),
            "registries": value_digest([[offer["registry"], offer["key"]] for offer in offers]),
        }

    @property
    def fingerprint(self) -> str:
        digest = value_digest(self.hashes)
        return " ".join(digest[at : at + 4] for at in range(0, 32, 4))
