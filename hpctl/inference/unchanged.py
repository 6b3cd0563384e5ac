"""Noticing that an input changed while it was read. A file cut at a row's end looks whole."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from hpctl.errors import UserError


def _state(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns


def change_check(path: Path) -> Callable[[], None]:
    """A check that refuses once this file, or one that this folder holds now, has changed."""
    files = filter(Path.is_file, path.rglob("*") if path.is_dir() else [path])
    before = {file: _state(file) for file in files}

    def check() -> None:
        if any(_state(file) != state for file, state in before.items()):
            raise UserError(f"{path} changed while it was being read. Run again when it is whole.")

    return check
