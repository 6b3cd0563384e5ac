"""Starting ranks on this machine."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from typing import NoReturn

from hpctl.errors import UserError
from hpctl.events import TERMINAL_VARIABLE

# Local ranks may outnumber cores, so those that wait must yield.
_SHARING_CORES = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}


def _mpiexec() -> str | None:
    """One beside this Python wins, since mpi4py loads its library unless told to load another."""
    own, path = sysconfig.get_path("scripts"), os.get_exec_path()
    library = os.environ.get("MPI4PY_LIBMPI", sys.prefix)
    others = [folder for folder in path if folder != own]
    folders = [own, *others] if library.startswith(sys.prefix) else [*others, own]
    return shutil.which("mpiexec", path=os.pathsep.join(folders))


def launcher_command(ranks: int) -> list[str]:
    """``mpiexec`` and its options."""
    mpiexec = _mpiexec()
    if not mpiexec:
        raise UserError(
            "-n needs mpiexec, and none was found. Install hpctl with its `mpich` extra, or load "
            "an MPI module."
        )
    version = subprocess.run([mpiexec, "--version"], capture_output=True, text=True).stdout
    options = []
    if "Open MPI" in version or "OpenRTE" in version:
        options = ["--oversubscribe", "--bind-to", "none"]
        options += ["--allow-run-as-root"] if os.geteuid() == 0 else []
    return [mpiexec, *options, "-n", str(ranks)]


def become_launcher(ranks: int, arguments: Sequence[str], module: str = "hpctl") -> NoReturn:
    """Replace this process with ``ranks`` ranks of ``python -m module arguments``."""
    command = [*launcher_command(ranks), sys.executable, "-m", module, *arguments]
    terminal = {TERMINAL_VARIABLE: "1"} if sys.stderr.isatty() else {}
    os.execve(command[0], command, {**_SHARING_CORES, **terminal, **os.environ})
