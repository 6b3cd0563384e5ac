"""Stored files: written whole or not at all, versioned, and safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from hpctl.errors import CannotWrite, UserError

# The newest version of each stored format. docs/formats.md describes them.
FORMAT_VERSIONS = {
    "autocode": 1,
    "bundle": 1,
    "checkpoint": 1,
    "claim": 1,
    "events": 1,
    "features": 1,
    "offer": 1,
    "ring-bundle": 1,
    "ring-state": 1,
    "run": 1,
    "search": 1,
    "shard": 1,
    "shard-index": 1,
    "stamp": 1,
    "vectors": 1,
}

_FORMULA = re.compile(r"'*[=+\-@\t\r].", re.DOTALL)
_SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


class LaterFormat(UserError):
    """Such a file is not damaged, and must not be replaced."""


def partial_path(path: Path) -> Path:
    """Where ``path`` is built before it takes its name."""
    return path.with_name(path.name + ".partial")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(path: Path) -> None:
    """Give the finished file or folder at `partial_path` its name."""
    _sync(partial_path(path))
    partial_path(path).replace(path)
    _sync(path.parent)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make the folder of ``path``, and explain any failure to write."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise CannotWrite(f"Cannot write {path}: {error.strerror or 'the write failed'}.") from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write. The file becomes ``path`` only if the block succeeds."""
    try:
        with writing(path):
            yield partial_path(path)
            publish(path)
    finally:
        with suppress(OSError):
            partial_path(path).unlink()


def link_or_copy(source: str, target: str) -> None:
    """Share one copy of a file that is never changed in place, where the file system allows."""
    try:
        os.link(Path(source).resolve(), target)
    except OSError:
        shutil.copyfile(source, target)


@contextmanager
def owner_only() -> Iterator[None]:
    """Files made in this block are for their owner alone, as patient data must be."""
    before = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(before)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def format_header(kind: str) -> dict[str, Any]:
    return {"format": f"hpctl-{kind}", "version": FORMAT_VERSIONS[kind]}


def check_format(path: Path, kind: str, header: Mapping[str, Any]) -> None:
    if header.get("format") != f"hpctl-{kind}":
        raise UserError(f"{path} is not an hpctl {kind} file.")
    if header.get("version") != FORMAT_VERSIONS[kind]:
        raise LaterFormat(
            f"{path} has {kind} format version {header.get('version')}, and this hpctl reads "
            f"version {FORMAT_VERSIONS[kind]}. Upgrade hpctl."
        )


def write_json(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({**format_header(kind), **content}, indent=1) + "\n")


def read_json(path: Path, kind: str) -> dict[str, Any]:
    try:
        content = dict(json.loads(path.read_bytes()))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged. Restore it, or delete it and run again.") from None
    check_format(path, kind, content)
    return content


def file_digest(path: Path) -> str:
    """Of a file's bytes, or of the names and bytes of a folder's visible files."""
    if path.is_dir():
        names = sorted(each.relative_to(path) for each in path.rglob("*") if each.is_file())
        shown = [name for name in names if not any(part.startswith(".") for part in name.parts)]
        return value_digest([[name.as_posix(), file_digest(path / name)] for name in shown])
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    return digest.hexdigest()


def value_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def folder_name(name: str) -> str:
    """A user's name for something, as one path component that cannot climb out of its folder."""
    quoted = quote(name, safe=" ")
    if len(quoted) > 100:  # file systems allow 255 bytes, and suffixes are added
        quoted = f"{quoted[:84]}-{value_digest(name)[:15]}"
    return "%2E" + quoted[1:] if quoted.startswith(".") else quoted


def as_text_cell(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return "'" + cell if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell


def from_text_cell(cell: str) -> str:
    """Undo `as_text_cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_rows(file: IO[str], rows: Iterable[Sequence[object]]) -> None:
    def cell(value: object) -> object:
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, float):
            return round(value, 10)
        return as_text_cell(value) if isinstance(value, str) else value

    csv.writer(file).writerows([cell(value) for value in row] for row in rows)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        write_rows(file, [header])
        write_rows(file, rows)
