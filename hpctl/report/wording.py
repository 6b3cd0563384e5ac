"""Small pieces of sentences."""

from __future__ import annotations

from collections.abc import Iterable

from hpctl.config.section import POOLED
from hpctl.report.blocks import decimal


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def listed(names: Iterable[str], most: int = 6) -> str:
    *first, last = names
    if len(first) >= most:
        first, last = first[: most - 1], f"{len(first) + 2 - most} others"
    return f"{', '.join(first)} and {last}" if first else last


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def extent(values: Iterable[float], signed: bool = False) -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(decimal(ordered[k], signed) for k in (0, -1)))


def scope(registry: str) -> str:
    return "all registries" if registry == POOLED else registry
