"""Summing a flat buffer over a group, through Horovod or ``torch.distributed``.

Horovod's ``DistributedOptimizer`` is not used: it fails on sparse gradients with Adadelta, and can
wrap a model only once.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec

import torch
from torch import Tensor, distributed

from hpctl.errors import UserError
from hpctl.events import say
from hpctl.parallel.group import Group, wait_until

Allreduce = Callable[[Tensor], None]  # sums in place


def _horovod_fault() -> str | None:
    if not find_spec("horovod"):
        return "is not installed"
    try:
        # Horovod's extension finds the MPI library only once mpi4py has loaded it.
        from mpi4py import MPI  # noqa: F401, I001
        import horovod.torch

        return None if horovod.torch.mpi_built() else "was built without MPI"
    except Exception as error:  # a build for another torch or MPI fails in many ways
        return f"does not load ({type(error).__name__})"


def choose_backend(world: Group, wanted: str) -> str:
    """``horovod`` or ``torch``, the same on every rank."""
    if wanted == "torch" or (wanted == "auto" and world.size == 1):
        return "torch"

    def fault_here() -> str | None:
        fault = _horovod_fault()
        if fault and wanted == "horovod":
            raise UserError(
                f"train.allreduce is horovod, but Horovod {fault}. Build it with "
                "jobs/build_horovod.sh, or set train.allreduce to torch."
            )
        return fault

    fault = next(filter(None, world.together(fault_here)), None)
    if fault and world.is_leader and find_spec("horovod"):
        say(f"Horovod {fault}, so torch.distributed sums the gradients.")
    return "torch" if fault else "horovod"


@contextmanager
def _horovod(group: Group, device: torch.device) -> Iterator[Allreduce]:
    import horovod.torch as hvd

    def allreduce(buffer: Tensor) -> None:
        handle = hvd.allreduce_async_(buffer, name="gradients", op=hvd.Sum)
        wait_until(lambda: hvd.poll(handle))
        hvd.synchronize(handle)

    os.environ.setdefault("HOROVOD_CYCLE_TIME", "1")
    # The buffer's size changes with every step, so there is nothing to cache.
    os.environ.setdefault("HOROVOD_CACHE_CAPACITY", "0")
    hvd.init(comm=group.comm)
    yield allreduce
    # Not after a failure: shutting down waits for the other ranks, and the job is being aborted.
    group.barrier()
    hvd.shutdown()


@contextmanager
def _torch(group: Group, device: torch.device) -> Iterator[Allreduce]:
    hosts = group.gather(socket.gethostname())
    address = "127.0.0.1" if len(set(hosts)) == 1 else hosts[0]
    store = None
    if group.is_leader:
        store = distributed.TCPStore(address, 0, group.size, is_master=True, wait_for_workers=False)
    port = group.gather(store.port if store else None)[0]
    store = store or distributed.TCPStore(address, port, group.size)
    backend = {"cuda": "nccl", "xpu": "xccl"}.get(device.type, "gloo")
    distributed.init_process_group(backend, store=store, rank=group.rank, world_size=group.size)
    yield distributed.all_reduce
    group.barrier()
    distributed.destroy_process_group()


def open_allreduce(
    group: Group, backend: str, device: torch.device
) -> AbstractContextManager[Allreduce]:
    """A process may have one open at a time."""
    group.barrier()
    return {"horovod": _horovod, "torch": _torch}[backend](group, device)
