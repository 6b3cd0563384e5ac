"""Ranks that start at once, as forks of a process that has imported torch and numba.

A fresh one takes five seconds to get as far, and the tests start a hundred.
"""

import atexit
import fcntl
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent


@cache
def _server_folder():
    stack = ExitStack()
    atexit.register(stack.close)
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    command = [sys.executable, "-m", "tests.warm.server", folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = stack.enter_context(subprocess.Popen(command, cwd=HERE.parents[1], **pipes))
    assert server.stdout.readline() == b"ready\n"
    return Path(folder)


@contextmanager
def warm_starts():
    """Yield the variables under which ranks start warm. No fork outlives the block."""
    folder = _server_folder()
    path = [str(HERE), *filter(None, [os.environ.get("PYTHONPATH")])]
    yield {"PYTHONPATH": os.pathsep.join(path), "WARM_SOCKET": str(folder / "socket")}
    with (folder / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
