"""Calling the coordinator from any rank. It is a thread on rank 0, which trains like the others."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hpctl.errors import CannotWrite, UserError
from hpctl.parallel.channel import Channel, open_channel
from hpctl.parallel.group import Group
from hpctl.search.coordinator import Coordinator


class Client:
    def __init__(self, channel: Channel, coordinator: Coordinator | None) -> None:
        self._channel = channel
        self._coordinator = coordinator
        self._turn = threading.Lock()

    def _answer(self, method: str, *arguments: object) -> Any:
        with self._turn:
            try:
                return getattr(self._coordinator, method)(*arguments)
            except OSError as error:
                raise CannotWrite(f"Cannot write the search's journal: {error.strerror}.") from None

    def serve(self) -> None:
        while (message := self._channel.take(None)) and message.head:
            try:
                answer = {"result": self._answer(*message.head)}
            except Exception as error:  # the caller ends the job with it
                answer = {"error": str(error) if isinstance(error, UserError) else repr(error)}
            self._channel.send(message.sender, answer)

    def call(self, method: str, *arguments: object) -> Any:
        if self._coordinator:
            return self._answer(method, *arguments)
        self._channel.send(0, [method, *arguments])
        message = self._channel.take(None)
        assert message
        if "error" in message.head:
            raise CannotWrite(message.head["error"])
        return message.head["result"]


@contextmanager
def open_client(world: Group, coordinator: Coordinator | None) -> Iterator[Client]:
    """The coordinator is given on rank 0."""
    with open_channel(world) as channel:
        client = Client(channel, coordinator)
        if coordinator:
            threading.Thread(target=client.serve, daemon=True).start()
        try:
            yield client
            world.barrier()
        finally:
            channel.send(world.rank, None)
