"""Where this rank's time goes."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, Literal, TypeVar, get_args

Use = Literal["compute", "communication", "input", "idle"]
USES: tuple[Use, ...] = get_args(Use)
Stage = Literal[
    "preparing", "steps", "validating", "tracing", "between turns", "calibrating", "evaluating",
    "auditing", "reporting",
]  # fmt: skip
Name = TypeVar("Name")


class Clock(Generic[Name]):
    """Each moment of the main thread goes to the innermost block that it is in, if any."""

    def __init__(self, names: Iterable[Name]) -> None:
        self.seconds = dict.fromkeys(names, 0.0)
        self._use: Name | None = None
        self._since = 0.0

    def _switch(self, use: Name | None) -> None:
        now = time.perf_counter()
        if self._use:
            self.seconds[self._use] += now - self._since
        self._use, self._since = use, now

    @contextmanager
    def charging(self, use: Name) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        outer = self._use
        self._switch(use)
        try:
            yield
        finally:
            self._switch(outer)

    def read(self) -> dict[Name, float]:
        self._switch(self._use)
        return dict(self.seconds)


CLOCK = Clock(USES)  # within training
STAGE_CLOCK: Clock[Stage] = Clock(get_args(Stage))
