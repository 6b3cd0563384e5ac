"""A job's script."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from hpctl.cluster.allocation import Allocation
from hpctl.cluster.durations import as_clock
from hpctl.cluster.site import Site
from hpctl.errors import UserError


@dataclass(frozen=True)
class Task:
    name: str
    arguments: Sequence[str]  # of Python
    resumes: bool  # whether it can be stopped and run again
    python: Path
    folder: Path


def shell_word(value: object) -> str:
    """Quoted, and on one line, so that no part of it can be read as a directive."""
    text = str(value)
    if text.isprintable():
        return shlex.quote(text)
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in "\\'" else f"\\x{byte:02x}"
        for byte in os.fsencode(text)
    )
    return f"$'{''.join(escaped)}'"


def render_script(site: Site, allocation: Allocation, task: Task) -> str:
    if ":" in task.arguments:
        raise UserError("Launchers take a lone ':' for the start of another program. Write ./:")
    templates = Environment(
        loader=PackageLoader("hpctl.cluster"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(word=shell_word, lines=shlex.quote, clock=as_clock)
    return templates.get_template(f"{site.scheduler}.sh.j2").render(
        site=site, job=allocation, task=task
    )
