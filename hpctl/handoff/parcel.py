"""The bundle that goes round: a zip file of a readable manifest and up to three sets of weights.

Reading trusts nothing in it. Every size is checked against the receiver's own model before anything
is allocated, and weights are parsed only after a signature has vouched for their digest.
"""

from __future__ import annotations

import hashlib
import io
import json
import math
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from hpctl.errors import UserError
from hpctl.handoff.offers import RingTerms
from hpctl.handoff.signing import is_signed_by
from hpctl.handoff.turns import Entry
from hpctl.parallel.ring import pack_weights
from hpctl.storage import check_format, format_header, value_digest

_MANIFEST, _MAX_MANIFEST_BYTES, _MAX_WEIGHTS = "manifest.json", 32 << 20, 4


class Refused(UserError):
    def __init__(self, path: Path, fault: str, detail: str) -> None:
        super().__init__(f"{path} is refused as {fault}: {detail}")


def digest_of(packed: bytes) -> str:
    return hashlib.sha256(packed).hexdigest()


def link_to(chain: Sequence[Entry], terms: RingTerms) -> str:
    """What the next entry signs as coming before it. The first signs the agreed terms."""
    return value_digest(chain[-1] if chain else terms.hashes)


@dataclass(frozen=True)
class Parcel:
    chain: list[dict[str, Any]]
    weights: dict[str, bytes]  # safetensors, by digest

    def to_bytes(self, terms: RingTerms) -> bytes:
        manifest = {
            **format_header("ring-bundle"),
            "holds_patient_data": any(
                offer.get("holds_patient_data") for offer in terms.offers.values()
            ),
            "hashes": terms.hashes,
            "chain": self.chain,
        }
        files = {_MANIFEST: json.dumps(manifest, indent=1).encode()}
        files |= {f"{digest}.safetensors": self.weights[digest] for digest in sorted(self.weights)}
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name, content in files.items():
                member = zipfile.ZipInfo(name)
                member.create_system = 3  # the same bytes on any machine
                archive.writestr(member, content)
        return buffer.getvalue()


def _members(path: Path, content: bytes, weight_bytes: int) -> dict[str, bytes]:
    again = "Have it sent again."
    if not b"PK\x03\x04".startswith(content[:4]):
        raise Refused(path, "foreign", "it is not a ring bundle.")
    if content[-22:-18] != b"PK\x05\x06" and b"PK\x05\x06" not in content[-1024:]:
        raise Refused(path, "truncated", f"its end is missing. {again}")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            limits = [
                _MAX_MANIFEST_BYTES if each.filename == _MANIFEST else weight_bytes
                for each in members
            ]
            stored = all(each.compress_type == zipfile.ZIP_STORED for each in members)
            if not stored or len(members) > 1 + _MAX_WEIGHTS:
                raise Refused(path, "altered", f"it was packed again. {again}")
            if any(each.file_size > limit for each, limit in zip(members, limits, strict=True)):
                raise Refused(path, "foreign", "it claims to hold more than this ring's model.")
            return {each.filename: archive.read(each) for each in members}
    except (zipfile.BadZipFile, EOFError, ValueError, RuntimeError, OverflowError):
        raise Refused(path, "altered", f"its checksums do not match. {again}") from None


def _check_chain(path: Path, chain: Any, terms: RingTerms) -> None:
    if not (isinstance(chain, list) and chain and all(isinstance(entry, dict) for entry in chain)):
        raise Refused(path, "altered", "it has no chain of hops. Have it sent again.")
    for number, entry in enumerate(chain, 1):
        offer = terms.offers.get(str(entry.get("registry")))
        if not (offer and is_signed_by(offer["key"], entry)):
            raise Refused(
                path,
                "altered",
                f"the signature of turn {number} is not that of a registry in this ring.",
            )
        if entry.get("after") != link_to(chain[: number - 1][-1:], terms):
            raise Refused(path, "out of order", f"turn {number} does not follow the one before it.")
        loss = entry.get("loss", 0.0 if entry.get("action") == "train" else None)
        has_weights = isinstance(entry.get("weights"), str) or entry.get("action") == "validate"
        has_weights &= isinstance(entry.get("mean", ""), str)
        if not (
            isinstance(loss, float) and math.isfinite(loss) and has_weights and "action" in entry
        ):
            raise Refused(path, "altered", f"turn {number} lacks its loss or its weights.")


def read_parcel(path: Path, terms: RingTerms, template: Mapping[str, Tensor]) -> Parcel:
    """``template`` is what travels of the receiver's own model."""
    weight_bytes = len(pack_weights(template))
    try:
        if path.stat().st_size > _MAX_WEIGHTS * weight_bytes + _MAX_MANIFEST_BYTES:
            raise Refused(path, "foreign", "it is larger than any bundle of this ring can be.")
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    members = _members(path, content, weight_bytes)
    try:
        manifest = dict(json.loads(members.pop(_MANIFEST)))
        hashes = dict(manifest["hashes"])
    except (KeyError, TypeError, ValueError, RecursionError):
        raise Refused(path, "foreign", "it is not a ring bundle.") from None
    check_format(path, "ring-bundle", manifest)
    if differing := [name for name, digest in terms.hashes.items() if hashes.get(name) != digest]:
        raise Refused(
            path,
            "foreign",
            f"it belongs to a ring with other {', '.join(differing)}. Compare fingerprints.",
        )
    _check_chain(path, manifest.get("chain"), terms)

    parcel = Parcel(manifest["chain"], {digest_of(packed): packed for packed in members.values()})
    trained = [entry for entry in parcel.chain if entry["action"] != "validate"]
    signed = {entry.get(name) for entry in trained for name in ("weights", "mean")}
    if not parcel.weights.keys() <= signed or parcel.to_bytes(terms) != content:
        raise Refused(
            path, "altered", "it holds bytes that no registry signed. Have it sent again."
        )
    for packed in parcel.weights.values():
        if not _fits(packed, template):
            raise Refused(
                path, "foreign", "its weights do not fit this ring's model, or are not finite."
            )
    return parcel


def _fits(packed: bytes, template: Mapping[str, Tensor]) -> bool:
    try:
        weights = load(packed)
    except SafetensorError:
        return False
    ours, theirs = (
        {name: (each.shape, each.dtype) for name, each in side.items()}
        for side in (template, weights)
    )
    return ours == theirs and all(bool(each.isfinite().all()) for each in weights.values())
