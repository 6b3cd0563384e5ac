"""Copies of shards on a node's own disk, which spare the parallel file system."""

from __future__ import annotations

import fcntl
import os
import shutil
from pathlib import Path

from hpctl.config.section import at_home
from hpctl.events import say
from hpctl.storage import partial_path, value_digest


class LocalCopies:
    """A node gets the shards of just those registries that its ranks ask for."""

    def __init__(self, disk: Path | None, run: Path) -> None:
        given = str(disk or os.environ.get("HPCTL_STAGE", ""))
        # By the run's name, so that the next job on this node clears what a killed one left.
        name = f"hpctl-{os.getuid()}-{value_digest(str(run.resolve()))[:16]}"
        self._folder = at_home(Path(os.path.expandvars(given))) / name if given else None
        self._works = True

    def copy_of(self, shards: Path, digest: str) -> Path:
        """The node's copy, or ``shards`` itself if there is no local folder or no room in it."""
        if not (self._folder and self._works):
            return shards
        copy = self._folder / f"{digest[:16]}-{shards.name}"
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            if self._folder.lstat().st_uid != os.getuid():
                raise PermissionError(0, "it belongs to someone else")
            with (self._folder / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not copy.exists():
                    shutil.rmtree(partial_path(copy), ignore_errors=True)
                    shutil.copytree(shards, partial_path(copy)).rename(copy)
        except OSError as error:
            self._works = False
            why = error.strerror or "the copy failed"
            say(f"Cannot stage shards in {self._folder} ({why}), so they are read in place.")
            return shards
        return copy

    def clear(self) -> None:
        """Remove the copies, which are patient data."""
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
