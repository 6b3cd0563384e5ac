"""Which ranks play which registry, and what of its node each rank may use."""

from __future__ import annotations

import socket
from collections.abc import Sequence

from hpctl.parallel.cores import node_limit, own_cores, rank_limit
from hpctl.parallel.group import Group


def deal_groups(ranks: int, registries: int) -> list[range]:
    """Each registry's ranks. With too few ranks, a rank plays several registries in turn."""
    if ranks < registries:
        return [range(k % ranks, k % ranks + 1) for k in range(registries)]
    return [
        range(ranks * k // registries, ranks * (k + 1) // registries) for k in range(registries)
    ]


def available_cores(rivals: int = 1, neighbours: int = 1) -> int:
    """A rank's threads, of ``neighbours`` at work on its node and ``rivals`` on its own cores."""
    return max(1, int(min(len(own_cores()) / rivals, node_limit() / neighbours, rank_limit())))


class Layout:
    def __init__(self, world: Group, registries: Sequence[str]) -> None:
        self.world = world
        self.registries = sorted(registries)
        groups = deal_groups(world.size, len(registries))
        self.ranks_of = dict(zip(self.registries, groups, strict=True))
        self.own = [name for name in self.registries if world.rank in self.ranks_of[name]]
        self.group = world.split(self.leader_of(self.own[0]))
        self.led = self.own if self.group.is_leader else []  # the registries that this rank leads
        places = world.gather([socket.gethostname(), own_cores()])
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
        neighbours = [cores for rank, cores in self._neighbours.items() if rank in working]
        rivals = sum(not set(cores).isdisjoint(self._cores) for cores in neighbours)
        return available_cores(rivals, len(neighbours))
