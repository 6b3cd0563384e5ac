"""From a command to a checked job script."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hpctl.cluster import cautions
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
from hpctl.config.load import input_paths, load_config
from hpctl.config.schema import Config
from hpctl.errors import UserError
from hpctl.events import say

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
    device: str = "auto"  # of a command that has no config


def _check(command: Command, config: Config | None, allocation: Allocation) -> None:
    if allocation.ranks > 1 and not command.has_ranks:
        raise UserError(f"hpctl {command.name} runs as one rank. Leave out --nodes and -n.")
    if command.config and config:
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


def _warnings(command: Command, config: Config | None, site: Site) -> Iterator[str]:
    yield from cautions.about_account(site)
    if command.has_ranks:
        yield from cautions.about_gpus(site, config.train.device if config else command.device)
    paths = {"the working folder": Path.cwd(), "this Python": Path(sys.prefix)}
    paths.update((str(path), path) for path in [*command.inputs, command.output] if path)
    paths.update([("output", config.output), *input_paths(config)] if config else [])
    yield from cautions.about_places(paths)
    if command.inputs:
        yield from cautions.about_patient_data(site)


def checked_script(command: Command, site: Site, nodes: int | None, ranks: int | None) -> str:
    """The job runs this Python, in this working directory."""
    allocation = allocate(site, nodes, ranks or (None if command.has_ranks else 1))
    config = load_config(command.config, command.overrides) if command.config else None
    _check(command, config, allocation)
    for warning in _warnings(command, config, site):
        say(f"warning: {warning}")
    first = command.name.split()[0]
    task = Task(
        f"hpctl-{first}", command.arguments, first in _RESUMING, Path(sys.executable), Path.cwd()
    )
    if task.resumes and site.requeues and not allocation.may_requeue:
        say(
            f"warning: Queue {allocation.queue} takes one job of a user at a time, so this one "
            "cannot requeue. If it stops unfinished, submit it again."
        )
    return render_script(site, allocation, task)
