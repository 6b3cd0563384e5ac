"""A thread on each rank that hears requests to stop, and names ranks that have stalled."""

from __future__ import annotations

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hpctl.config.job import Job
from hpctl.errors import Stopped, UserError
from hpctl.events import say
from hpctl.parallel.channel import Channel, open_channel
from hpctl.parallel.group import Group, SharedError
from hpctl.parallel.job import leave_stop_mark
from hpctl.parallel.signals import Interrupt, handling_stop_signals, in_main_thread
from hpctl.parallel.stalls import Stalls

_AGAIN = "Run the same command again to continue."

# Told the rank that has stalled, and a sentence about it.
OnStall = Callable[[int, str], None]


class SharedStop(SharedError, Stopped):
    pass


def _deadline(settings: Job) -> float:
    given = os.environ.get("HPCTL_DEADLINE") or "inf"
    try:
        return min(float(given), time.time() + 60 * (settings.max_minutes or float("inf")))
    except ValueError:
        raise UserError("HPCTL_DEADLINE must be a Unix time, as `date +%s` prints it.") from None


def _look_every_s(settings: Job) -> float:
    return min(0.2, 60 * settings.stall_minutes / 20)


class Watch:
    def __init__(self, world: Group, settings: Job, channel: Channel, on_stall: OnStall) -> None:
        self.reason: str | None = None  # why the job should stop, once it should
        self._world = world
        self._settings = settings
        self._channel = channel
        self._on_stall = on_stall
        self._deadline = world.each(lambda: _deadline(settings))
        self._hosts = world.gather(socket.gethostname())
        self._stalls = Stalls(world, channel, 60 * settings.stall_minutes, self._stalled)
        self._saving, self._asked_at = False, 0.0
        self._worker = threading.get_ident()
        self._ended = threading.Event()
        self._handles_signals = in_main_thread()

    def _on_signal(self, number: int, _: object) -> None:
        again = number == signal.SIGINT and self.reason and time.time() > self._asked_at + 2
        self._ask(signal.Signals(number).name)
        if again or not self._saving:
            self._saving = True  # once is enough
            raise Interrupt(self.reason)

    def _ask(self, reason: str) -> None:
        if not self.reason:
            self.reason = reason
            self._asked_at = time.time()

    @contextmanager
    def saving(self) -> Iterator[None]:
        """In this block the job does not stop at once: its work reads `reason`, saves and returns.

        Every rank of the job enters it, and all stop together at its end.
        """
        self._saving = True
        self._world.barrier()
        yield
        if reason := next(filter(None, self._world.gather(self.reason)), None):
            leave_stop_mark()
            raise SharedStop(f"Stopped by {reason}, with the work so far saved. {_AGAIN}")
        self._saving = False
        if self.reason:
            raise Interrupt(self.reason)

    def _stalled(self, rank: int, how: str) -> None:
        minutes = self._settings.stall_minutes
        self._on_stall(rank, f"Rank {rank} on {self._hosts[rank]} {how} for {minutes:g} minutes.")
        if self._settings.on_stall == "end":
            say(f"Ending the job, as job.on_stall asks. {_AGAIN}")
            leave_stop_mark()
            self._world.abort(Stopped.status)

    def _keep_watch(self) -> None:
        rank = self._world.rank
        size = self._world.size
        relayed = False
        while not self._ended.is_set():
            message = self._channel.take(_look_every_s(self._settings))
            if message and message.head:
                self._ask(message.head)
            elif message:
                self._stalls.heard()
            if time.time() > self._deadline and not self.reason:
                self._ask("its deadline")
                if self._handles_signals:
                    signal.pthread_kill(self._worker, signal.SIGUSR1)
            if self.reason and not relayed:
                relayed = True
                for power in range((size - 1).bit_length()):
                    self._channel.send((rank + 2**power) % size, self.reason)
            self._stalls.look()

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._keep_watch, daemon=True)
        try:
            with handling_stop_signals(self._on_signal):
                try:
                    thread.start()
                    yield
                finally:
                    self._saving = True
                    self._ended.set()
                    self._channel.send(self._world.rank, None)
                    thread.join()
        except Interrupt as reason:
            leave_stop_mark()
            raise Stopped(f"Stopped by {reason}. Finished work is kept. {_AGAIN}") from None


@contextmanager
def watching(world: Group, settings: Job, on_stall: OnStall) -> Iterator[Watch]:
    with open_channel(world, shortest_sleep_s=_look_every_s(settings)) as channel:
        watch = Watch(world, settings, channel, on_stall)
        with watch.running():
            yield watch
            world.barrier()  # so that no rank falls silent while another still listens
