"""What started this process, by the variables that each launcher sets."""

from __future__ import annotations

import os
from dataclasses import dataclass

OPEN_MPI = "Open MPI's mpirun"

_ONE_MPI = (
    "Use the mpiexec of the MPI that mpi4py loads, or name the launcher's libmpi in "
    "MPI4PY_LIBMPI. On a cluster, do not install hpctl's `mpich` extra."
)
_CRAY = 'Uninstall the `mpich` wheel, and build mpi4py with MPICC="cc -shared".'
_SRUN = "Give srun --mpi=pmi2, or --mpi=pmix for Open MPI. `srun --mpi=list` shows what it has."

# Name, variables with the rank and the count, and the cure for ranks that MPI leaves alone. An
# earlier one may have been started by a later one, whose variables it then inherits.
_KNOWN = (
    ("torchrun", "RANK", "WORLD_SIZE", "Start hpctl with mpiexec, srun or its own -n."),
    (OPEN_MPI, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", _ONE_MPI),
    ("MVAPICH's launcher", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", _ONE_MPI),
    ("jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "Build mpi4py against Spectrum MPI."),
    ("The launcher", "PMI_RANK", "PMI_SIZE", _ONE_MPI),
    ("PALS", "PALS_RANKID", "PALS_LOCAL_SIZE", _CRAY),
    ("aprun", "ALPS_APP_PE", "", _CRAY),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", _SRUN),
    ("A PMIx launcher", "PMIX_RANK", "", _ONE_MPI),
)


@dataclass(frozen=True)
class Launcher:
    kind: str
    rank: int
    ranks: int  # at least this many: some launchers give only the node's count, or none
    cure: str

    @property
    def is_lone(self) -> bool:
        return self.rank == 0 and self.ranks == 1


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None


def find_launcher() -> Launcher | None:
    found = []
    for kind, rank_variable, count_variable, cure in _KNOWN:
        rank, ranks = _number(rank_variable), _number(count_variable)
        if rank is None or (kind == "torchrun" and "TORCHELASTIC_RUN_ID" not in os.environ):
            continue
        launcher = Launcher(kind, rank, ranks or 1, cure)
        # A batch script or an interactive shell is a Slurm task too.
        if kind in ("srun", "torchrun") and (ranks or 1) == 1:
            continue
        if ranks:
            return launcher
        found.append(launcher)
    return found[0] if found else None
