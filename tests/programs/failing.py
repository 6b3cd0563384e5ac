"""Run the command line, with one rank failing in the middle of its first hop."""

import sys

from mpi4py import MPI

from hpctl.cli import main
from hpctl.errors import UserError
from hpctl.training.loop import Trainer

FAILURES = {"bug": RuntimeError("planted"), "exit": SystemExit(0), "mistake": UserError("planted")}
failure, ranks = FAILURES[sys.argv.pop(1)], sys.argv.pop(1).split(",")


def fail(*_):
    raise failure


if str(MPI.COMM_WORLD.rank) in ranks:
    Trainer.draw = fail
main()
