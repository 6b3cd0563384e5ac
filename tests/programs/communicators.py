"""Run a study, and check that MPI has every communicator back after it."""

import sys
from contextlib import suppress

from mpi4py import MPI

import hpctl


def communicators_left():
    """MPICH has about 2,000."""
    spares = []
    with suppress(MPI.Exception):
        while len(spares) < 100_000:
            spares.append(MPI.COMM_SELF.Dup())
    for spare in spares:
        spare.Free()
    return len(spares)


before = communicators_left()
arms = {"study.arms": ["cyclic-public", "centralized"], "train.max_epochs": 1}
hpctl.run(sys.argv[1], overrides={"output": sys.argv[2], **arms})
assert communicators_left() == before < 100_000, (communicators_left(), before)
