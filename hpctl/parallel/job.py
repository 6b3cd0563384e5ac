"""Joining the ranks of a job, and ending all of them when one fails."""

from __future__ import annotations

import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from hpctl.errors import UserError
from hpctl.events import say
from hpctl.parallel.group import Group, SharedError, wait_until

_RANK_VARIABLES = (
    "PMI_RANK",
    "PMIX_RANK",
    "OMPI_COMM_WORLD_RANK",
    "PALS_RANKID",
    "MV2_COMM_WORLD_RANK",
    "JSM_NAMESPACE_RANK",
)
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def under_launcher() -> bool:
    # A Slurm step of one task may be just an interactive shell.
    in_step = os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1"
    return in_step or any(name in os.environ for name in _RANK_VARIABLES)


def _join() -> Group:
    if not under_launcher():
        return Group()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        raise UserError(
            "mpi4py cannot load an MPI library. On a cluster, load its MPI module; on a laptop, "
            "install hpctl with its `mpich` extra."
        ) from None
    for name in _SIZE_VARIABLES:
        if MPI.COMM_WORLD.size == 1 and os.environ.get(name, "1") != "1":
            raise UserError(
                f"The launcher started {os.environ[name]} ranks, but MPI has each of them "
                "alone, and "
                "they would overwrite each other. Use the mpiexec of the MPI that mpi4py loads, or "
                "give srun --mpi=pmi2."
            )
    return Group(MPI.COMM_WORLD.Dup())


def _abort(world: Group, notices: Group, message: str, status: int) -> NoReturn:
    """End the job. Of ranks that fail at about the same time, only the first speaks."""
    from mpi4py import MPI

    comm = notices.comm
    speaks = not comm.Iprobe()
    if speaks:
        for rank in set(range(world.size)) - {world.rank}:
            comm.Isend(b"", rank)
        speaks = not wait_until(lambda: any(map(comm.Iprobe, range(world.rank))), timeout_s=0.5)
    if not speaks:
        time.sleep(10)  # the speaker ends the job well before this does
    say(message)
    # The launcher drops output that it has not passed on, and MPI would add a message of its own.
    time.sleep(0.3)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    # Not the world's duplicate: MPICH would end the peers from within, in Horovod's thread.
    MPI.COMM_WORLD.Abort(status)


@contextmanager
def job() -> Iterator[Group]:
    """Yield the world. A failure that the other ranks do not share aborts it, or they would hang.

    A user's mistake that they do share is raised on every rank; `is_speaker` says which reports it.
    """
    world = _join()
    if world.size == 1:
        yield world
        return
    notices = Group(world.comm.Dup())
    try:
        yield world
    except SharedError:
        raise
    except UserError as error:
        _abort(world, notices, f"error: {error}", error.status)
    except KeyboardInterrupt:
        _abort(world, notices, "Interrupted.", 130)
    except BaseException:
        _abort(world, notices, f"Rank {world.rank} failed:\n{traceback.format_exc()}", 1)


def is_speaker() -> bool:
    """Whether this is the one rank that prints what all of them know."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is not None and mpi.COMM_WORLD.size > 1:
        return bool(mpi.COMM_WORLD.Get_rank() == 0)
    ranks = (os.environ.get(name) for name in (*_RANK_VARIABLES, "SLURM_PROCID"))
    return not under_launcher() or next(filter(None, ranks), "0") == "0"
