"""Naming the hardware and the software that a figure comes from."""

from __future__ import annotations

import platform
import re
import socket
from pathlib import Path
from typing import Any

import torch

from hpctl.parallel.group import Group
from hpctl.parallel.layout import available_cores
from hpctl.version import __version__


def _processor() -> str:
    """With the family and model, since a virtual machine's name for it may say little."""
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    found = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", text, re.MULTILINE))
    if len(found) < 3:
        return platform.processor() or platform.machine()
    return f"{found['model name']} (family {found['cpu family']}, model {found['model']})"


def describe_hardware(world: Group, device: torch.device) -> dict[str, Any]:
    gpus = getattr(torch, device.type) if device.type in ("cuda", "xpu") else None
    return {
        "processor": _processor(),
        "cores": available_cores(),
        "gpu": gpus and gpus.get_device_name(device),
        "ranks": world.size,
        "nodes": len(set(world.gather(socket.gethostname()))),
        "torch": torch.__version__,
        "hpctl": __version__,
    }
