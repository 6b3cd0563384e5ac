"""Which ranks play which registry, and what of its node each rank may use."""

from __future__ import annotations

import os
import socket
from collections.abc import Sequence

from hpctl.parallel.group import Group


def deal_groups(ranks: int, registries: int) -> list[range]:
    """Each registry's ranks. With too few ranks, a rank plays several registries in turn."""
    if ranks < registries:
        return [range(k % ranks, k % ranks + 1) for k in range(registries)]
    return [
        range(ranks * k // registries, ranks * (k + 1) // registries) for k in range(registries)
    ]


def _own_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def available_cores() -> int:
    return len(_own_cores())


class Layout:
    def __init__(self, world: Group, registries: Sequence[str]) -> None:
        self.world = world
        self.registries = sorted(registries)
        groups = deal_groups(world.size, len(registries))
        self.ranks_of = dict(zip(self.registries, groups, strict=True))
        self.own = [name for name in self.registries if world.rank in self.ranks_of[name]]
        self.group = world.split(self.leader_of(self.own[0]))
        places = world.gather([socket.gethostname(), _own_cores()])
        self.hosts = [host for host, _ in places]
        host, self._cores = places[world.rank]
        self._neighbours = {r: cores for r, (h, cores) in enumerate(places) if h == host}

    def leader_of(self, registry: str) -> int:
        return self.ranks_of[registry][0]

    @property
    def node_rank(self) -> int:
        return list(self._neighbours).index(self.world.rank)

    def threads(self, all_at_work: bool) -> int:
        """This rank's share of its cores, when its group works alone or all groups work at once."""
        working = range(self.world.size) if all_at_work else self.ranks_of[self.own[0]]
        rivals = sum(
            rank in working and not set(cores).isdisjoint(self._cores)
            for rank, cores in self._neighbours.items()
        )
        return max(1, len(self._cores) // rivals)
