"""Importing the libraries that only some formats need."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from types import ModuleType

from hpctl.errors import UserError


def import_extra(module: str, extra: str, path: Path) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise UserError(
            f"Reading {path} needs {module.partition('.')[0]}. "
            f"Install it with: pip install 'hpctl[{extra}]'"
        ) from None
