"""Handing a script to the scheduler."""

from __future__ import annotations

import os
import shutil
import subprocess

from hpctl.cluster.site import Site
from hpctl.errors import UserError

_COMMANDS = {"slurm": "sbatch", "pbs": "qsub", "lsf": "bsub"}
# Of a job that this one is submitted from.
_NOT_INHERITED = ("HPCTL_DEADLINE", "HPCTL_REQUEUED", "HPCTL_STOP_MARK", "SLURM_RESTART_COUNT")


def queue_script(site: Site, script: str) -> str:
    """Returns the scheduler's answer, which names the job."""
    command = _COMMANDS[site.scheduler]
    if not shutil.which(command):
        raise UserError(
            f"There is no {command} here. Submit from the site's login node, or give --dry-run to "
            "see the script."
        )
    answer = subprocess.run(
        [command],
        input=script.encode(),
        capture_output=True,
        env={name: value for name, value in os.environ.items() if name not in _NOT_INHERITED},
    )
    said = (answer.stderr + answer.stdout).decode(errors="replace").strip()
    if answer.returncode:
        hint = "" if site.account else "\nIf the site needs an account, give --account."
        raise UserError(f"{command} refused the job:\n{said}{hint}")
    return said
