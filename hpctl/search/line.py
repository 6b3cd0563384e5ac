"""Calling the coordinator from any rank. It is a thread on rank 0, which trains like the others."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hpctl.errors import CannotWrite, UserError
from hpctl.parallel.group import Group
from hpctl.parallel.post import Post, open_post
from hpctl.search.coordinator import Coordinator


class Line:
    def __init__(self, post: Post, coordinator: Coordinator | None) -> None:
        self._post, self._coordinator, self._turn = post, coordinator, threading.Lock()

    def _answer(self, method: str, *arguments: object) -> Any:
        with self._turn:
            try:
                return getattr(self._coordinator, method)(*arguments)
            except OSError as error:
                raise CannotWrite(f"Cannot write the search's journal: {error.strerror}.") from None

    def serve(self) -> None:
        while (letter := self._post.take(None)) and letter.head:
            try:
                answer = {"result": self._answer(*letter.head)}
            except Exception as error:  # the caller ends the job with it
                answer = {"error": str(error) if isinstance(error, UserError) else repr(error)}
            self._post.send(letter.sender, answer)

    def call(self, method: str, *arguments: object) -> Any:
        if self._coordinator:
            return self._answer(method, *arguments)
        self._post.send(0, [method, *arguments])
        letter = self._post.take(None)
        assert letter
        if "error" in letter.head:
            raise CannotWrite(letter.head["error"])
        return letter.head["result"]


@contextmanager
def open_line(world: Group, coordinator: Coordinator | None) -> Iterator[Line]:
    """The coordinator is given on rank 0."""
    with open_post(world, longest_sleep_s=0.01) as post:
        line = Line(post, coordinator)
        if coordinator:
            threading.Thread(target=line.serve, daemon=True).start()
        try:
            yield line
            world.barrier()
        finally:
            post.send(world.rank, None)
