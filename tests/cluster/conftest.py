import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.cluster.hosts import host, need, wait_for
from tests.ranks import read_csv, skip_outside_ci
from tests.warm import warm_starts

# A requeued job waits for its credentials to expire, which by default takes two minutes.
# Memory is not counted, so that jobs run side by side.
SLURM_CONF = """\
ClusterName=test
SlurmctldHost=node(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=node NodeAddr=127.0.0.1 CPUs=8
PartitionName=main Nodes=node Default=YES State=UP
"""


@pytest.fixture(scope="module")
def slurm():
    """A real Slurm of one node, with its own network, key and config."""
    need("slurmctld", "slurmd", "sbatch", "munged")
    with host("node") as node, ExitStack() as stack:
        # Not pytest's folder: a socket's path must be short.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        node.must("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # or names do not resolve
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder))
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        node.env["SLURM_CONF"] = str(folder / "slurm.conf")
        log = stack.enter_context((folder / "log").open("w"))

        def start(*command):
            daemon = subprocess.Popen(
                [*node.enter, *command], env={**os.environ, **node.env}, stdout=log, stderr=log
            )
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists, (folder / "log").read_text)
        start("slurmctld", "-D")
        # MPICH names its shared memory by the job's number, which an earlier Slurm has used too.
        start("unshare", "--mount", "sh", "-c", "mount -t tmpfs none /dev/shm && exec slurmd -D")
        wait_for(lambda: "idle" in node.run("sinfo").stdout, (folder / "log").read_text)
        yield node
        node.must("scancel", "--partition=main")
        wait_for(lambda: not node.must("squeue", "--noheader"))


@pytest.fixture
def warm():
    """The variables under which a job's ranks start with their imports done."""
    with warm_starts() as variables:
        yield variables


@pytest.fixture(scope="session")
def open_mpi():
    """Its launcher, and the variable that makes mpi4py load its library."""
    mpirun = shutil.which("mpirun.openmpi")
    if not mpirun:
        skip_outside_ci("Open MPI is not installed")
    return [mpirun, "--allow-run-as-root", "--oversubscribe"], {"MPI4PY_LIBMPI": "libmpi.so.40"}


@pytest.fixture(scope="session")
def arms():
    """One that passes weights round the ring, and one that sums gradients over every rank."""
    return ["cyclic-public", "centralized"]


@pytest.fixture(scope="session")
def settings(arms):
    return ["--set", f"study.arms=[{','.join(arms)}]"]


@pytest.fixture(scope="session")
def assert_as_on_one_rank(finished, arms):
    def check(run):
        for arm in arms:
            found, expected = (
                read_csv(each / f"predictions/{arm}.csv") for each in (run, finished)
            )
            assert found and len(found) == len(expected)
            for row, other in zip(found, expected, strict=True):
                for column, cell in other.items():
                    if column.endswith("_confidence"):  # sums in another order round otherwise
                        assert float(row[column]) == pytest.approx(float(cell), abs=1e-3)
                    else:
                        assert row[column] == cell

    return check
