"""Passing a state dict from one registry's group to the next."""

from __future__ import annotations

from collections.abc import Mapping

from safetensors.torch import load, save
from torch import Tensor

from hpctl.parallel.layout import Layout

Weights = Mapping[str, Tensor]


def pack_weights(weights: Weights | None) -> bytes:
    assert weights is not None
    return save({name: tensor.detach().cpu().contiguous() for name, tensor in weights.items()})


def pass_weights(
    layout: Layout, weights: Weights | None, source: str, target: str
) -> Weights | None:
    """The weights of ``source`` on the ranks of ``target``, and None on any other rank."""
    sender, receiver = layout.leader_of(source), layout.leader_of(target)
    if sender == receiver:
        return weights if target in layout.own else None
    if layout.world.rank == sender:
        layout.world.send(pack_weights(weights), receiver)
    if target not in layout.own:
        return None
    payload = layout.world.receive(sender) if layout.group.is_leader else b""
    return load(layout.group.broadcast(payload))


def spread_weights(layout: Layout, weights: Weights, source: str) -> Weights:
    """The weights of ``source`` on every rank."""
    if layout.group.size == layout.world.size:
        return weights
    sender = layout.leader_of(source)
    payload = pack_weights(weights) if layout.world.rank == sender else b""
    return load(layout.world.broadcast(payload, sender))
