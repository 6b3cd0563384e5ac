"""What a rank can tell of its GPU. ROCm's torch calls its GPUs ``cuda`` too."""

from __future__ import annotations

import os
import socket

import torch

from hpctl.parallel.group import Group

# For each kind of GPU, in order of preference, the collectives of ``torch.distributed``.
COLLECTIVES = {"cuda": "nccl", "xpu": "xccl"}
_MASKS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")


def device_kind(wanted: str) -> str:
    """Of a setting such as ``auto`` or ``cuda:1``."""
    if wanted != "auto":
        return wanted.partition(":")[0]
    return next((kind for kind in COLLECTIVES if getattr(torch, kind).is_available()), "cpu")


def _identity(device: torch.device) -> str:
    """The same for two ranks only if they share the GPU. Each may know its own as device 0."""
    uuid = getattr(getattr(torch, device.type).get_device_properties(device), "uuid", None)
    by_place = [device.index, *map(os.environ.get, _MASKS)]
    return f"{socket.gethostname()} {uuid or by_place}"


def each_has_own_gpu(group: Group, device: torch.device) -> bool:
    """GPU collectives need that: NCCL refuses two ranks on one GPU."""
    gpus = group.gather(_identity(device) if device.type in COLLECTIVES else None)
    return all(gpus) and len(set(gpus)) == group.size
