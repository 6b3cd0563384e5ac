"""Summing a flat buffer over a group, through Horovod or ``torch.distributed``.

Horovod's ``DistributedOptimizer`` is not used: it fails on sparse gradients with Adadelta, and can
wrap a model only once.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, distributed

from hpctl.errors import UserError
from hpctl.events import say
from hpctl.parallel.gpus import COLLECTIVES, device_kind, each_has_own_gpu
from hpctl.parallel.group import Group, wait_until
from hpctl.parallel.network import INTERFACE_VARIABLE, meeting_point

Allreduce = Callable[[Tensor], None]  # sums in place
NOT_INSTALLED = "is not installed"


def _mpi_libraries() -> set[str]:
    with suppress(OSError):
        return set(re.findall(r"/\S*/libmpi(?:ch)?\.so\S*", Path("/proc/self/maps").read_text()))
    return set()


def horovod_fault() -> str | None:
    """Why Horovod cannot be used, as the rest of a sentence about it."""
    if not find_spec("horovod"):
        return NOT_INSTALLED
    try:
        # Horovod's extension finds the MPI library only once mpi4py has loaded it.
        from mpi4py import MPI  # noqa: F401

        loaded = _mpi_libraries()
        import horovod.torch

        if not horovod.torch.mpi_built():
            return "was built without MPI"
        return "was built for another MPI" if _mpi_libraries() - loaded else None
    except Exception as error:  # a build for another torch or MPI fails in many ways
        return f"does not load ({type(error).__name__})"


def _horovod_sums_on(kind: str) -> bool:
    import horovod.torch as hvd

    return kind == "cpu" or (kind == "cuda" and bool(hvd.nccl_built()))


def choose_backend(world: Group, wanted: str, device: str = "auto") -> str:
    """``horovod`` or ``torch``, the same on every rank. ``device`` is as ``train.device``."""
    if wanted == "torch" or (wanted == "auto" and world.size == 1):
        return "torch"

    def fault_here() -> str | None:
        fault = horovod_fault()
        if fault and wanted == "horovod":
            raise UserError(
                f"train.allreduce is horovod, but Horovod {fault}. Build it with "
                "jobs/build_horovod.sh, or set train.allreduce to torch."
            )
        if not fault and wanted == "auto" and not _horovod_sums_on(device_kind(device)):
            return "was not built for these GPUs"
        return fault

    fault = next(filter(None, world.together(fault_here)), None)
    if fault and world.is_leader and find_spec("horovod"):
        say(f"Horovod {fault}, so torch.distributed sums the gradients.")
    return "torch" if fault else "horovod"


def collectives(group: Group, backend: str, device: torch.device) -> str:
    """The library that ``backend`` sums with. ``mpi`` and ``gloo`` work in host memory."""
    if each_has_own_gpu(group, device):
        if backend == "horovod" and _horovod_sums_on(device.type):
            return "nccl"
        if backend == "torch" and distributed.is_backend_available(COLLECTIVES[device.type]):
            return COLLECTIVES[device.type]
    return "mpi" if backend == "horovod" else "gloo"


def _on_host(allreduce: Allreduce) -> Allreduce:
    def staged(buffer: Tensor) -> None:
        copy = buffer.cpu()
        allreduce(copy)
        if copy is not buffer:
            buffer.copy_(copy)

    return staged


@contextmanager
def _new_threads_wait_their_turn() -> Iterator[None]:
    """Threads started in this block keep their share of a core, but do not take it on waking.

    Horovod's wakes every millisecond, which would cost a rank with no spare core a tenth of a step.
    """
    changed = False
    with suppress(AttributeError, OSError):  # Linux alone has this policy
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            changed = True
    try:
        yield
    finally:
        if changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@contextmanager
def _horovod(group: Group, library: str) -> Iterator[Allreduce]:
    import horovod.torch as hvd

    def allreduce(buffer: Tensor) -> None:
        handle = hvd.allreduce_async_(buffer, name="gradients", op=hvd.Sum)
        wait_until(lambda: hvd.poll(handle))
        hvd.synchronize(handle)

    os.environ.setdefault("HOROVOD_CYCLE_TIME", "1")
    # The buffer's size changes with every step, so there is nothing to cache.
    os.environ.setdefault("HOROVOD_CACHE_CAPACITY", "0")
    with _new_threads_wait_their_turn():
        hvd.init(comm=group.comm)
    yield _on_host(allreduce) if library == "mpi" else allreduce
    # Not after a failure: shutting down waits for the other ranks, and the job is being aborted.
    group.barrier()
    hvd.shutdown()


@contextmanager
def _torch(group: Group, library: str) -> Iterator[Allreduce]:
    address, interface = meeting_point(group)
    store = None
    if group.is_leader:
        store = distributed.TCPStore(address, 0, group.size, is_master=True, wait_for_workers=False)
    port = group.gather(store.port if store else None)[0]
    store = store or distributed.TCPStore(address, port, group.size)
    # For this group alone: the next may span other hosts.
    ours = interface and INTERFACE_VARIABLE not in os.environ
    if interface:
        os.environ[INTERFACE_VARIABLE] = interface
    distributed.init_process_group(library, store=store, rank=group.rank, world_size=group.size)
    if ours:
        del os.environ[INTERFACE_VARIABLE]
    yield _on_host(distributed.all_reduce) if library == "gloo" else distributed.all_reduce
    group.barrier()
    distributed.destroy_process_group()


def open_allreduce(
    group: Group, backend: str, device: torch.device
) -> AbstractContextManager[Allreduce]:
    """A process may have one open at a time."""
    library = collectives(group, backend, device)
    return {"horovod": _horovod, "torch": _torch}[backend](group, library)
