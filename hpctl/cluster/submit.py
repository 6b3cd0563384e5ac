"""From a command to a checked job script."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hpctl.cluster.allocation import Allocation, allocate
from hpctl.cluster.preflight import (
    check_files,
    check_input,
    check_output,
    check_search,
    check_training,
)
from hpctl.cluster.script import Task, render_script
from hpctl.cluster.site import Site
from hpctl.config.load import load_config
from hpctl.errors import UserError

_TRAINING = {"run", "train", "ring hop", "ring finetune"}
_RESUMING = {"demo", "run", "prepare", "train", "evaluate", "search", "ring"}


@dataclass(frozen=True)
class Command:
    name: str  # such as "ring hop", or "python"
    arguments: Sequence[str]  # of Python
    has_ranks: bool = True
    config: Path | None = None
    overrides: Mapping[str, object] = field(default_factory=dict)
    inputs: Sequence[Path] = ()
    output: Path | None = None


def _check(command: Command, allocation: Allocation) -> None:
    if allocation.ranks > 1 and not command.has_ranks:
        raise UserError(f"hpctl {command.name} runs as one rank. Leave out --nodes and -n.")
    if command.config:
        config = load_config(command.config, command.overrides)
        check_files(config)
        if command.name in _TRAINING:
            check_training(config, allocation.ranks)
        elif command.name == "search":
            check_search(command.config, command.overrides, allocation.ranks)
    for path in command.inputs:
        check_input(f"hpctl {command.name}", path)
    if command.output:
        check_output(f"hpctl {command.name}", command.output.parent)
    check_output("The job's log goes in the working directory", Path.cwd())


def checked_script(command: Command, site: Site, nodes: int | None, ranks: int | None) -> str:
    """The job runs this Python, in this working directory."""
    allocation = allocate(site, nodes, ranks or (None if command.has_ranks else 1))
    _check(command, allocation)
    first = command.name.split()[0]
    task = Task(
        f"hpctl-{first}", command.arguments, first in _RESUMING, Path(sys.executable), Path.cwd()
    )
    return render_script(site, allocation, task)
