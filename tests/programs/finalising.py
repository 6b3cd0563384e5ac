"""A job whose rank 1 gets a stop signal inside a finaliser."""

import signal
import weakref

from hpctl.parallel.job import job

with job() as world:
    if world.rank == 1:
        weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)
    world.barrier()
