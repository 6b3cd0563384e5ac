"""The files of a folder, in an order that is the same on every machine."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NoReturn

from hpctl.errors import UserError

_NEVER_REPORTS = {"__macosx", "desktop.ini", "thumbs.db"}
_NOTICES = {"licence", "license", "readme"}


def is_listed(name: str) -> bool:
    name = name.lower()
    hidden = name.startswith((".", "~$"))
    return not hidden and name not in _NEVER_REPORTS and Path(name).stem not in _NOTICES


def plain_name(path: Path) -> Path:
    """The name of a file without ``.gz``."""
    return Path(path.stem if path.suffix.lower() == ".gz" else path.name)


def suffix_of(path: Path) -> str:
    return plain_name(path).suffix.lower()


def files_in(folder: Path) -> list[Path]:
    """The files at any depth, sorted, without hidden ones and those that describe the folder."""

    def refuse(error: OSError) -> NoReturn:
        # A folder within may be named after a patient.
        what = folder if Path(error.filename) == folder else f"a folder within {folder}"
        raise UserError(f"Cannot read {what}: {error.strerror}.") from None

    files: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = Path(parent).resolve()
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(filter(is_listed, folders))
        files.extend(Path(parent, name) for name in names if is_listed(name))
    return sorted(files)


def file_position(folder: Path, number: int) -> str:
    """Where a file is, without its name, which is often a report's or a patient's identifier."""
    return f"{folder}, file {number} in order of name"
