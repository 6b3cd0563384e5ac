"""Run a study that rank 0 stops at its nth step. On four ranks, each first step waits for all."""

import itertools
import json
import os
import signal
import sys

from mpi4py import MPI

import hpctl
from hpctl.training.loop import Trainer

world, update, steps = MPI.COMM_WORLD.Dup(), Trainer._update, itertools.count(1)


def counted(*arguments):
    step = next(steps)
    if step == 1 and world.size == 4:
        world.Barrier()
    if step == int(sys.argv[3]) and world.rank == 0:
        os.kill(os.getpid(), signal.SIGUSR1)
    update(*arguments)


Trainer._update = counted
try:
    hpctl.run(sys.argv[1], overrides=json.loads(sys.argv[2]))
except hpctl.UserError as stop:
    print(stop, file=sys.stderr)
