"""One group's queue of turns, and the letters between groups that feed it."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping

from hpctl.clock import CLOCK
from hpctl.parallel.layout import Layout
from hpctl.parallel.post import Letter, Post
from hpctl.parallel.ring import pack_sets, unpack_sets
from hpctl.strategies.flights import Baton, Flight
from hpctl.strategies.pilot import Probe

_MOST_PROBES = 8
_CALL = {"kind": "call"}


class Dispatch:
    """Leaders send and receive. Every rank of a group has the same queue."""

    def __init__(self, layout: Layout, post: Post, flights: Mapping[str, Flight]) -> None:
        self._layout, self._group, self._post, self._flights = layout, layout.group, post, flights
        self._others = {layout.leader_of(name) for name in layout.registries}
        self._others.remove(layout.leader_of(layout.own[0]))
        self.batons: deque[Baton] = deque()
        self.probes: deque[Probe] = deque()
        self._letters: list[Letter] = []
        self._called = False

    def call(self) -> None:
        """Ask all groups to meet, at their next step."""
        if not self._called and self._group.is_leader:
            for leader in self._others:
                self._post.send(leader, _CALL)
        self._called = True

    def is_called(self, timeout_s: float = 0) -> bool:
        """As far as this rank knows, after waiting at most this long for a letter."""
        while letter := self._post.take(timeout_s):
            timeout_s = 0
            if letter.head == _CALL:
                self._called = True
            else:
                self._letters.append(letter)
        return self._called

    @property
    def is_behind(self) -> bool:
        """Whether so many probes wait, each with a model's weights, that they must come first."""
        unsorted = sum(letter.head["kind"] == "probe" for letter in self._letters)
        return len(self.probes) + unsorted >= _MOST_PROBES

    @property
    def has_work(self) -> bool:
        return bool(self.batons or self.probes or self._letters)

    def sort_letters(self) -> bool:
        """Queue what has come, on every rank of the group. Says whether a meeting is called."""
        with CLOCK.charging("idle"):
            heads, called = self._group.gather(
                [[each.head for each in self._letters], self._called]
            )[0]
        for number, head in enumerate(heads):
            with CLOCK.charging("communication"):
                body = self._letters[number].body if self._group.is_leader else b""
                sets = unpack_sets(self._group.broadcast(body))
            flight = self._flights[head["flight"]]
            if head["kind"] == "baton":
                self.batons.append(Baton.restored(flight, head["state"], sets))
            else:
                self.probes.append(Probe(flight, head["hop"], head["trained_at"], sets["probe"]))
        self._letters.clear()
        return bool(called)

    def meet(self) -> None:
        """On every rank: wait until each letter is in the queue of the group that it is for."""
        with CLOCK.charging("idle"):
            self._post.flush()
        self.is_called()
        self._called = False
        self.sort_letters()

    def pass_on(self, baton: Baton, came_from: str) -> None:
        turn = baton.turn
        if turn.registry in self._layout.own:
            # A visit is not cut in two. A leg that stays here takes turns with other flights.
            alone = all(each.flight is baton.flight for each in self.batons)
            visiting = len(turn.leg.hops) > 1 or turn.action == "validate" or baton.step is not None
            first = turn.registry == came_from and (alone or visiting)
            (self.batons.appendleft if first else self.batons.append)(baton)
        elif self._group.is_leader:
            with CLOCK.charging("communication"):
                head = {"kind": "baton", "flight": baton.flight.name, "state": baton.state()}
                self._post.send(
                    self._layout.leader_of(turn.registry), head, pack_sets(baton.weights)
                )

    def spread(self, probe: Probe) -> None:
        self.probes.append(probe)
        if self._group.is_leader and self._others:
            with CLOCK.charging("communication"):
                head = {"kind": "probe", "flight": probe.flight.name, "hop": probe.hop}
                body = pack_sets({"probe": probe.weights})
                for leader in self._others:
                    self._post.send(leader, {**head, "trained_at": probe.trained_at}, body)

    def drop(self, flight: Flight) -> None:
        self.batons = deque(each for each in self.batons if each.flight is not flight)
