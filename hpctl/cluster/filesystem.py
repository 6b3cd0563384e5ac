"""The doctor's checks of the folders that a study writes in."""

from __future__ import annotations

import shutil
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from hpctl.data.shards.hdf5 import new_hdf5, read_array
from hpctl.errors import UserError
from hpctl.parallel.group import Group, SharedError, wait_until

Result = TypeVar("Result")

LEAST_FREE_BYTES = 10**9
VISIBLE_WITHIN_S = 5.0  # NFS may remember for a while that a file was not there
_SHARED = "Work in a folder that every node mounts, such as the site's scratch space."


def _trying(what: str, cure: str, work: Callable[[], Result]) -> Result:
    try:
        return work()
    except (OSError, UserError) as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise UserError(f"{socket.gethostname()} cannot {what} ({cause}). {cure}") from None


def _write_shard(path: Path, rank: int) -> None:
    """As a study does: HDF5 without locks, synced, and renamed."""
    with new_hdf5(path, "shard") as file:
        file["rows"] = np.full(1000, rank)


def _read_shard(path: Path, rank: int) -> None:
    if not wait_until(path.exists, VISIBLE_WITHIN_S):
        raise UserError("it is not there")
    if (read_array(path, "shard", "rows") != rank).any():
        raise UserError("it has changed")


def _free_space(world: Group, folder: Path) -> str:
    free = min(world.gather(shutil.disk_usage(folder).free))
    if free < LEAST_FREE_BYTES:
        raise SharedError(f"{folder} has {free / 1e6:.0f} MB free. Make room, or choose another.")
    return f"{free / 1e9:,.0f} GB free"


def _scratch_in(folder: Path, cure: str) -> str:
    return _trying(
        f"write in {folder}", cure, lambda: tempfile.mkdtemp(prefix=".hpctl-doctor-", dir=folder)
    )


def check_folder(world: Group, folder: Path) -> str:
    """Each rank writes a shard, and reads the next rank's."""
    folder, after = folder.absolute(), (world.rank + 1) % world.size
    scratch = Path(world.from_leader(lambda: _scratch_in(folder, "Choose another folder.")))

    def write() -> None:
        if not wait_until(scratch.exists, VISIBLE_WITHIN_S):
            raise UserError(f"{socket.gethostname()} does not share {folder}. {_SHARED}")
        _trying(
            f"write, sync and rename an HDF5 file in {folder}",
            "Check your quota, or choose another file system.",
            lambda: _write_shard(scratch / f"{world.rank}.h5", world.rank),
        )

    def read() -> None:
        _trying(
            f"read what rank {after} wrote in {folder}",
            _SHARED,
            lambda: _read_shard(scratch / f"{after}.h5", after),
        )

    try:
        world.together(write)
        world.together(read)
    finally:
        if world.is_leader:
            shutil.rmtree(scratch, ignore_errors=True)
    return f"{folder} is shared, takes HDF5, sync and rename, and has {_free_space(world, folder)}"


def check_stage(world: Group, folder: Path) -> str:
    """Staging makes the folder if need be, so the nearest that exists is checked."""
    folder = folder.absolute()
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    cure = "Set HPCTL_STAGE to a folder on each node's own disk, or unset it."
    world.together(lambda: Path(_scratch_in(nearest, cure)).rmdir())
    return f"{folder} has {_free_space(world, nearest)}"
