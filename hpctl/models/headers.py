"""What a safetensors file holds, read without loading it."""

from __future__ import annotations

from pathlib import Path

from safetensors import safe_open


def stored_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """By tensor. Raises `SafetensorError` unless the file is as long as these shapes need."""
    with safe_open(path, "np") as file:
        names = file.keys()
        return {name: tuple(file.get_slice(name).get_shape()) for name in names}
