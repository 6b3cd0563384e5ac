"""Jobs on a real Slurm."""

import re
import sys

from tests.cluster.hosts import wait_for

HPCTL = [sys.executable, "-m", "hpctl"]


class Job:
    def __init__(self, slurm, folder, *arguments, env=None):
        self._slurm, self._folder = slurm, folder
        said = slurm.must(*HPCTL, "submit", *arguments, cwd=folder, env=env)
        self.id = re.fullmatch(r"Submitted batch job (\d+)\n", said)[1]

    def __getitem__(self, field):
        return re.search(rf"\b{field}=(\S+)", self._slurm.must("scontrol", "show", "job", self.id))[
            1
        ]

    def log(self):
        return "".join(path.read_text() for path in self._folder.glob(f"hpctl-*-{self.id}.log"))

    def has_ended(self):
        return self["JobState"] in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")

    def outcome(self):
        wait_for(self.has_ended, self.log)
        return self["JobState"], int(self["Restarts"])


def test_the_doctor_as_a_job(slurm, tmp_path):
    job = Job(slurm, tmp_path, "doctor", "--site", "slurm", "-n", 2)
    assert job.outcome() == ("COMPLETED", 0), job.log()
    assert "agree on 2 ranks" in job.log()


def test_srun_without_pmi_is_refused_and_not_requeued(slurm, config, tmp_path):
    job = Job(slurm, tmp_path, config, "--site", "slurm", "-n", 2, env={"SLURM_MPI_TYPE": "none"})
    assert job.outcome() == ("FAILED", 0)
    assert job.log().count("srun started 2 ranks") == 1 and "--mpi=pmi2" in job.log()
    assert not (tmp_path / "runs").exists()


def test_the_schedulers_refusal_is_passed_on(slurm, config, tmp_path):
    done = slurm.run(*HPCTL, "submit", config, "--site", "slurm", "--queue", "none", cwd=tmp_path)
    assert done.returncode == 2 and "invalid partition" in done.stderr
