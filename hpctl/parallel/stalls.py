"""Noticing, from another thread, a rank that is silent or stuck."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from types import FrameType

from hpctl.parallel.channel import Channel
from hpctl.parallel.group import Group

_PACKAGE = Path(__file__).parents[1]


def _own_code(frame: FrameType | None) -> str | None:
    """The line of hpctl that a thread is in, unless it is waiting there for another rank."""
    while frame and not Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
        frame = frame.f_back
    if not frame:
        return None
    path = Path(frame.f_code.co_filename).relative_to(_PACKAGE)
    return None if path.parts[0] == "parallel" else f"{frame.f_code.co_name} ({path})"


class Stalls:
    """Each rank listens for the one before it, and watches the thread that made this object.

    Time is counted in ticks, so that a job which was suspended as a whole blames nobody.
    """

    def __init__(
        self, world: Group, channel: Channel, limit_s: float, tell: Callable[[int, str], None]
    ) -> None:
        self._world, self._channel, self._tell = world, channel, tell
        self._tick_s = min(5.0, limit_s / 10)
        self._next_tick = 0.0
        self._limit = round(limit_s / self._tick_s)
        self._silent = 0
        self._still = 0
        self._worker = threading.get_ident()
        self._place: object = None

    def heard(self) -> None:
        self._silent = 0

    def look(self) -> None:
        if time.monotonic() < self._next_tick:
            return
        self._next_tick = time.monotonic() + self._tick_s
        rank, size = self._world.rank, self._world.size
        self._channel.send((rank + 1) % size, None)
        frame = sys._current_frames().get(self._worker)
        # The frame is held, so an equal one is the very same call.
        before = self._place
        self._place = (frame, frame and frame.f_lasti)
        self._silent, self._still = self._silent + 1, (self._still + 1) * (self._place == before)
        if self._silent == self._limit:
            self._tell((rank - 1) % size, "has not answered")
        if self._still == self._limit and (line := _own_code(frame)):
            self._tell(rank, f"has been stuck in {line}")
