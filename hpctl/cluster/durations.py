"""Lengths of time, in seconds."""

from __future__ import annotations

import re

_CLOCK = re.compile(r"(\d{1,5}):([0-5]\d):([0-5]\d)")
_UNITS = re.compile(r"(?:(\d{1,5})h)?(?:(\d{1,6})m)?(?:(\d{1,8})s)?")


def parse_duration(text: object) -> int:
    """``1:30`` is refused: Slurm reads it as ninety seconds, and LSF as ninety minutes."""
    match = _CLOCK.fullmatch(str(text)) or _UNITS.fullmatch(str(text))
    hours, minutes, seconds = map(int, match.groups("0")) if match else (0, 0, 0)
    if not hours + minutes + seconds:
        raise ValueError("write a length of time as 2h, 90m, 1h30m or 1:30:00")
    return 3600 * hours + 60 * minutes + seconds


def show_duration(seconds: int) -> str:
    parts = {"h": seconds // 3600, "m": seconds // 60 % 60, "s": seconds % 60}
    return "".join(f"{count}{unit}" for unit, count in parts.items() if count)


def as_clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
