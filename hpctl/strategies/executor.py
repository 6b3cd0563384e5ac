"""Flying several models round the same ranks at once.

Each group takes whichever turn has come to it, so the flights stagger themselves. A turn depends
only on its own flight, so no model depends on the others or on the timing. To land a flight, start
one or save checkpoints, all groups meet between two steps.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch

from hpctl.clock import CLOCK, USES
from hpctl.config.job import Job
from hpctl.events import EventLog, say
from hpctl.parallel.gradients import GradientSum, open_gradient_sum
from hpctl.parallel.group import SharedError
from hpctl.parallel.layout import Layout
from hpctl.parallel.post import Post, open_post
from hpctl.parallel.watch import Watch
from hpctl.strategies.checkpoints import Checkpoints
from hpctl.strategies.dispatch import Dispatch
from hpctl.strategies.flights import Baton, Flight
from hpctl.strategies.pilot import Pilot
from hpctl.training.loop import Failed

# Called on every rank, whenever there is room. None if no flight is waiting.
NextFlight = Callable[[], Flight | None]


@dataclass(frozen=True)
class Airfield:
    """The ranks that flights share, and what those need besides."""

    layout: Layout
    backend: str
    device: torch.device
    log: EventLog
    watch: Watch
    settings: Job
    threads: Callable[[bool], int]  # a rank's, given whether all groups are at work


class _Executor:
    def __init__(self, field: Airfield, gradient_sum: GradientSum, post: Post) -> None:
        self._field, self._gradient_sum = field, gradient_sum
        self._world, self._group = field.layout.world, field.layout.group
        self._flights: dict[str, Flight] = {}
        self._pilots: dict[str, Pilot] = {}
        self._checkpoints: dict[str, Checkpoints] = {}
        self._failures: dict[str, tuple[str, bool]] = {}  # why, and whether it is transient
        self._dispatch = Dispatch(field.layout, post, self._flights)
        groups = len(set(field.layout.ranks_of.values()))
        # With spare models, an uneven hop does not leave the next group waiting.
        self._room = field.settings.in_flight or (groups + min(groups, 4) if groups > 1 else 1)
        self._threads, self._has_worked = 1, False
        self._save_at = time.monotonic() + 60 * field.settings.checkpoint_minutes
        self._recorded = CLOCK.read()

    def _pause(self, timeout_s: float = 0) -> bool:
        """Whether the groups should meet. Only a leader's answer counts."""
        due = self._has_worked and time.monotonic() > self._save_at
        if due or self._failures or self._field.watch.reason:
            self._dispatch.call()
        return self._dispatch.is_called(timeout_s)

    def _pause_after_step(self) -> bool:
        self._has_worked = True
        return self._group.is_leader and (self._pause() or self._dispatch.is_behind)

    @contextmanager
    def _working_on(self, flight: Flight) -> Iterator[Pilot]:
        pilot, start = self._pilots[flight.name], time.monotonic()
        try:
            alone = self._group.size == 1
            with CLOCK.charging("compute"), Failed.on_lack_of_memory() if alone else nullcontext():
                yield pilot
        except SharedError as error:  # by the group
            self._failures[flight.name] = str(error), error.is_transient
        pilot.seconds += time.monotonic() - start

    def _score_probes(self) -> None:
        while self._dispatch.probes:
            probe = self._dispatch.probes.popleft()
            with self._working_on(probe.flight) as pilot:
                pilot.score(probe, self._field.threads(True))

    def _take_turn(self, baton: Baton) -> None:
        dispatch, registry = self._dispatch, baton.turn.registry
        with self._working_on(baton.flight) as pilot:
            following, probe = pilot.take(baton, self._threads, self._pause_after_step)
            if following:
                dispatch.pass_on(following, registry)
            else:
                dispatch.call()
            if probe:
                dispatch.spread(probe)
        self._has_worked = True

    def _fly(self) -> None:
        """Until a meeting is called."""
        dispatch, self._has_worked = self._dispatch, False
        while True:
            with CLOCK.charging("idle"):
                while self._group.is_leader and not (self._pause() or dispatch.has_work):
                    self._pause(timeout_s=0.05)
            if dispatch.sort_letters():
                return
            if dispatch.batons and not dispatch.is_behind:
                self._take_turn(dispatch.batons.popleft())
            self._score_probes()

    def _legs_in_flight(self) -> dict[str, set[int]]:
        legs: dict[str, set[int]] = {name: set() for name in self._flights}
        own = [(baton.flight.name, baton.leg) for baton in self._dispatch.batons]
        for share in self._world.gather(own):
            for name, leg in share:
                legs[name].add(leg)
        return legs

    def _land(self) -> None:
        failures = {k: v for share in self._world.gather(self._failures) for k, v in share.items()}
        self._failures = {}
        ended = [
            name for name, legs in self._legs_in_flight().items() if name in failures or not legs
        ]
        if ended:
            self._record_usage()
        # All are taken off first, so that if one landing raises, no failed flight is then saved.
        flights = [self._flights.pop(name) for name in ended]
        for flight in flights:
            del self._pilots[flight.name], self._checkpoints[flight.name]
            self._dispatch.drop(flight)
        for flight in sorted(flights, key=lambda flight: flight.name in failures):
            failure, is_transient = failures.get(flight.name, (None, False))
            if is_transient:  # its checkpoints stay, for the next job
                raise SharedError(failure)
            flight.land(failure)

    def _admit(self, flight: Flight) -> None:
        field, own = self._field, self._field.layout.own
        pilot = Pilot(flight, own, self._gradient_sum, field.log)
        checkpoints = Checkpoints(pilot, self._world, self._group, own)
        batons = checkpoints.restore()
        if batons is None:
            legs = range(len(flight.route.legs) if flight.route.independent else 1)
            batons = [Baton.starting(flight, leg, flight.start) for leg in legs]
        elif self._world.is_leader:
            field.log.record(
                "resumed", f"{flight.name}: resumed from a checkpoint", arm=flight.name
            )
        self._flights[flight.name], self._pilots[flight.name] = flight, pilot
        self._checkpoints[flight.name] = checkpoints
        self._dispatch.batons += [baton for baton in batons if baton.turn.registry in own]

    def _save(self, must: bool) -> None:
        start = time.monotonic()
        try:
            for name, legs in self._legs_in_flight().items():
                batons = [each for each in self._dispatch.batons if each.flight.name == name]
                self._checkpoints[name].save(batons, legs)
        except SharedError as error:
            if must:
                raise SharedError(f"{error} Earlier checkpoints are kept.") from None
            if self._world.is_leader:
                say(f"{error} Training goes on, and earlier checkpoints are kept.")
        else:
            if self._world.is_leader and self._flights:
                self._field.log.record("saved", arms=list(self._flights))
        self._record_usage()
        wanted, spent = 60 * self._field.settings.checkpoint_minutes, time.monotonic() - start
        self._save_at = time.monotonic() + (wanted and max(wanted, 20 * spent))

    def _record_usage(self) -> None:
        now, before = CLOCK.read(), self._recorded
        self._recorded = now
        arms = {}
        for name, pilot in self._pilots.items():
            arms[name], pilot.seconds = [pilot.flight.digest[:12], round(pilot.seconds, 3)], 0
        self._field.log.record(
            "usage",
            registries=self._field.layout.own,
            seconds={use: round(now[use] - before[use], 3) for use in USES},
            arms=arms,
            allreduce=self._field.backend if self._group.size > 1 else None,
        )

    def _meet(self, next_flight: NextFlight) -> bool:
        """Says whether to fly on."""
        self._dispatch.meet()
        self._score_probes()
        wishes = [bool(self._field.watch.reason), time.monotonic() > self._save_at]
        with CLOCK.charging("idle"):
            stop, due = map(any, zip(*self._world.gather(wishes), strict=True))
        try:
            self._land()
            while not stop and len(self._flights) < self._room and (flight := next_flight()):
                self._admit(flight)
        except SharedError:
            self._save(must=False)
            raise
        if stop or due:
            self._save(must=stop)
        self._threads = self._field.threads(sum(map(len, self._legs_in_flight().values())) > 1)
        return bool(self._flights) and not stop

    def run(self, next_flight: NextFlight) -> None:
        with CLOCK.charging("input"):
            while self._meet(next_flight):
                self._fly()


def fly(field: Airfield, next_flight: NextFlight) -> None:
    """Until no flight is left, or the watch asks to stop and all are saved."""
    failure = None
    with (
        open_post(field.layout.world) as post,
        open_gradient_sum(field.layout.group, field.backend, field.device) as gradient_sum,
    ):
        try:
            _Executor(field, gradient_sum, post).run(next_flight)
        except SharedError as error:  # all ranks are in step, so the allreduce can close in order
            failure = error
    if failure:
        raise failure
