"""PBS and LSF scripts, run by a stand-in for the scheduler, with a stand-in for the launcher."""

import os
import time

import pytest

# Runs each job at once, away from the submitter's folder. PBS passes on only what -v names.
SCHEDULER = """\
#!/bin/bash
echo >>"{folder}/jobs"
id=$(wc -l <"{folder}/jobs")
if [[ $0 == *qsub ]]; then
  unset HPCTL_REQUEUED
  [[ $1 == -v ]] && export "$2" && shift 2
fi
cat "$@" >"{folder}/spooled-$id"
cd /
PBS_JOBID=$id.server LSB_JOBID=$id bash "{folder}/spooled-$id"
echo "$id $?" >>"{folder}/ended"
echo "job $id"
"""
# Does what the next line of `plan` says.
LAUNCHER = """\
#!/bin/bash
echo "$HPCTL_DEADLINE" >>deadlines
eval "$(sed -n "$(wc -l <deadlines)p" plan)"
"""
STOP = 'touch "$HPCTL_STOP_MARK"; exit 1'


@pytest.fixture(params=["pbs", "lsf"])
def statuses(request, cli, config, tmp_path, monkeypatch):
    for name, text in {"qsub": SCHEDULER, "bsub": SCHEDULER, "launcher": LAUNCHER}.items():
        (tmp_path / name).write_text(text.replace("{folder}", str(tmp_path)))
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("HPCTL_REQUEUED", "9")  # as if submitted from another job
    (tmp_path / "site.yaml").write_text(f"base: {request.param}\nlauncher: launcher")

    def submit(*plan):
        (tmp_path / "plan").write_text("\n".join(plan))
        done = cli("submit", config, "--site", "site.yaml", "--requeues", 2)
        assert done.status == 0 and done.out.endswith("job 1\n"), done.err
        assert not list(tmp_path.glob(".hpctl-stopped*"))
        ended = sorted((tmp_path / "ended").read_text().splitlines())
        return [int(line.split()[1]) for line in ended]

    return submit


def test_a_stopped_job_requeues_until_it_finishes(statuses, tmp_path):
    before = int(time.time())
    assert statuses("exit 75", STOP, "exit 0") == [0, 0, 0]
    for deadline in (tmp_path / "deadlines").read_text().split():
        assert before <= int(deadline) - 55 * 60 <= time.time()


def test_requeues_are_bounded(statuses):
    assert statuses(*[STOP] * 9) == [0, 0, 75]


@pytest.mark.parametrize("status", [1, 2])
def test_a_failure_or_a_mistake_does_not_requeue(statuses, status):
    assert statuses(f"exit {status}") == [status]


def test_a_mark_from_before_does_not_requeue(statuses, tmp_path):
    pbs = "pbs" in (tmp_path / "site.yaml").read_text()
    (tmp_path / f".hpctl-stopped-1{'.server' if pbs else ''}").touch()
    assert statuses("exit 2") == [2]


def test_a_cancelled_job_does_not_requeue(statuses):
    assert statuses(f"kill -TERM $PPID; {STOP}") == [75]


def test_a_queue_that_takes_one_job_of_a_user_gets_no_second(statuses, tmp_path):
    with (tmp_path / "site.yaml").open("a") as file:
        file.write("\nqueues: {debug: [{one_job: true}]}")
    assert statuses(STOP, "exit 0") == [75]
