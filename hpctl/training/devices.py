"""Which torch device a rank uses."""

from __future__ import annotations

import torch

from hpctl.errors import UserError


def choose_device(wanted: str, node_rank: int) -> torch.device:
    """The ranks of a node are dealt over its GPUs, unless ``wanted`` gives an index."""
    if wanted == "auto":
        wanted = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(wanted)
        if device.type in ("cuda", "xpu"):
            gpus = getattr(torch, device.type)
            if device.index is None:
                device = torch.device(device.type, node_rank % max(1, gpus.device_count()))
            gpus.set_device(device)
        torch.zeros(1, device=device).tolist()
    except Exception:  # each back end has its own way to say that it is absent
        raise UserError(f"train.device: torch cannot use '{wanted}' here. Try auto.") from None
    return device
