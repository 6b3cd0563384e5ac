"""Which split a case belongs to."""

from __future__ import annotations

from hpctl.config.data import SplitShares
from hpctl.streams import stream_key

SPLITS = ("train", "val", "test")
SPLIT_SPELLINGS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "devel"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def deal_split(case: str, shares: SplitShares) -> str:
    """A case's split, by a hash of it alone, so that no case moves when the corpus grows."""
    point = stream_key(shares.seed, "split", case) / 2**64
    if point < shares.test:
        return "test"
    return "val" if point < shares.test + shares.val else "train"
