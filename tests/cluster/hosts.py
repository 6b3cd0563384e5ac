"""Hosts of our own on this machine: each a network namespace with its own name."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager

from tests.ranks import run, skip_outside_ci

SYSTEM_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def need(*programs):
    for program in programs:
        if not shutil.which(program, path=SYSTEM_PATH):
            skip_outside_ci(f"{program} is not installed")


def wait_for(condition, explain=lambda: ""):
    """The limit only keeps a hang from stalling the suite."""
    limit = time.monotonic() + 200
    while not (found := condition()):
        assert time.monotonic() < limit, explain()
        time.sleep(0.2)
    return found


class Host:
    def __init__(self, name, pid):
        self.name, self.pid = name, pid
        self.enter = ["nsenter", f"--target={pid}", "--net", "--uts"]
        self.env = {"PATH": SYSTEM_PATH}

    def run(self, *command, env=None, **options):
        return run([*self.enter, *command], env={**self.env, **(env or {})}, **options)

    def must(self, *command, **options):
        done = self.run(*command, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@contextmanager
def host(name):
    need("unshare", "nsenter", "ip")
    if run(["unshare", "--net", "--uts", "true"]).returncode:
        skip_outside_ci("network namespaces need root")
    # The namespaces last as long as this process, which ends when its input closes.
    keeper = ["unshare", "--net", "--uts", "sh", "-c", f"hostname {name} && echo ready && cat"]
    with subprocess.Popen(keeper, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        made = Host(name, process.pid)
        made.must("ip", "link", "set", "lo", "up")
        yield made
