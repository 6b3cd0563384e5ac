"""Letters between ranks, which travel while sender and receiver go on working.

MPI moves a large message only while both ends are inside a call, so each end has a thread for it.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from hpctl.parallel.group import Group, SharedError, wait_until
from hpctl.parallel.job import threads_may_call_mpi


class Letter(NamedTuple):
    sender: int
    head: Any  # it travels as JSON
    body: bytes


class Post:
    def __init__(self, group: Group, longest_sleep_s: float) -> None:
        self._group, self._longest_sleep_s = group, longest_sleep_s
        self._inbox: SimpleQueue[Letter | Exception] = SimpleQueue()
        self._outbox: SimpleQueue[tuple[int, bytes] | None] = SimpleQueue()
        self._sent, self._received = np.zeros(group.size, np.int64), 0
        self._closed, self._counting = False, threading.Lock()
        self._threads = [
            threading.Thread(target=self._guarded, args=[work], daemon=True)
            for work in (self._send_all, self._receive_all)
            if group.size > 1
        ]
        for thread in self._threads:
            thread.start()

    def _guarded(self, work: Any) -> None:
        try:
            work()
        except Exception as error:
            self._inbox.put(error)

    def _send_all(self) -> None:
        while item := self._outbox.get():
            self._group.send(item[1], item[0])

    def _receive_all(self) -> None:
        while True:
            wait_until(
                lambda: self._closed or self._group.next_sender() is not None,
                longest_sleep_s=self._longest_sleep_s,
            )
            if self._closed:
                return
            sender = self._group.next_sender()
            assert sender is not None
            head, _, body = self._group.receive(sender).partition(b"\n")
            self._inbox.put(Letter(sender, json.loads(head), body))
            self._received += 1

    def send(self, to: int, head: object, body: bytes = b"") -> None:
        """Letters from one rank to another arrive in order."""
        text = json.dumps(head).encode()
        if to == self._group.rank:
            self._inbox.put(Letter(to, json.loads(text), body))
            return
        with self._counting:
            self._sent[to] += 1
        self._outbox.put((to, b"\n".join([text, body])))

    def take(self, timeout_s: float | None = 0) -> Letter | None:
        with suppress(Empty):
            letter = self._inbox.get(timeout=timeout_s)
            if isinstance(letter, Exception):
                raise letter
            return letter
        return None

    def flush(self) -> None:
        """On every rank: wait until all that was sent has arrived."""
        due = self._group.total(self._sent.copy())[self._group.rank]
        wait_until(lambda: self._received >= due)

    def close(self, in_step: bool) -> None:
        """Out of step with the other ranks, the job is about to be aborted."""
        if in_step:
            self.flush()
        self._closed = True
        self._outbox.put(None)
        if in_step and self._threads:
            for thread in self._threads:
                thread.join()
            self._group.comm.Free()


@contextmanager
def open_post(group: Group, longest_sleep_s: float = 5e-3) -> Iterator[Post]:
    if group.size > 1 and not threads_may_call_mpi():
        raise SharedError(
            "This MPI does not let threads call it. Use a build with MPI_THREAD_MULTIPLE; on a "
            "Cray, export MPICH_MAX_THREAD_SAFETY=multiple."
        )
    post, in_step = Post(group.split(0), longest_sleep_s), False
    try:
        yield post
        in_step = True
    except SharedError:
        in_step = True
        raise
    finally:
        post.close(in_step)
