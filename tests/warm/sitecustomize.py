"""With this folder on Python's path, a rank has a fork of `server.py` run its program.

The fork gets this process's arguments, folder, variables, namespaces, signals and files, the
launcher's socket among them, so MPI sees an ordinary rank. Each of the two ends as the other does.
With WARM_ALONE set, a process that is no rank does the same.
"""

import json
import os
import signal
import socket
import sys

PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


def run_in_a_fork():
    files = [0, 1, 2, *([int(os.environ["PMI_FD"])] if "PMI_FD" in os.environ else [])]
    request = {
        "arguments": sys.orig_argv[1:],
        "folder": os.getcwd(),  # noqa: PTH109
        "variables": dict(os.environ),
        "files": files,
        "process": os.getpid(),
        "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)),
    }
    server = socket.socket(socket.AF_UNIX)
    server.connect(os.environ["WARM_SOCKET"])
    socket.send_fds(server, [b"."], files)
    server.sendall(json.dumps(request).encode() + b"\n")
    server.recv(1)  # it has forked
    for number in PASSED_ON:
        signal.signal(number, lambda number, _: server.send(bytes([number])))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)
    status = int(server.recv(16) or 1)
    if status < 0:
        for number in PASSED_ON:
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


if {"PMI_RANK", "PMIX_RANK", "WARM_ALONE"} & set(os.environ):
    run_in_a_fork()
