"""Python jobs for the tests. Each has a process of its own, as in Pilake, but pandas is imported only once."""

import os
import signal
import socket
import subprocess
import sys
import textwrap
import threading

import pytest

from tests.support.tools import stop_tree

ON_PYTHON_IN_LONG = pytest.param("python", marks=pytest.mark.long)
# It is sent a folder and a job's three pipes, and answers with the job's process id and later with its status.
_SERVER = """
import os, socket, sys
import pandas, pyarrow.compute, pyarrow.dataset, pyarrow.pandas_compat
import pilake.engines.python.transform, pilake.sources.python.extract
from pilake.jobs import driver

tests = socket.socket(fileno=int(sys.argv[1]))
while (request := socket.recv_fds(tests, 4096, 3))[0]:
    folder, pipes = request[:2]
    if not (job := os.fork()):
        os.setsid()
        os.chdir(folder)
        for number, pipe in enumerate(pipes):
            os.dup2(pipe, number)
            os.close(pipe)
        driver.main()
    for pipe in pipes:
        os.close(pipe)
    tests.send(b"%d" % job)
    tests.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(job, 0)[1]))
"""


def declare(project, job, sql="SELECT range AS id FROM range(3)", **keys):
    """A pipeline `p`, in which this job makes gold.t from silver.t."""
    project.write("python_jobs/job.py", textwrap.dedent(job).lstrip("\n"))
    table = {"python_job": "job.py", "inputs": ["silver.t"], **keys}
    project.pipeline("p", {"silver": {"t": {"sql": sql}}, "gold": {"t": table}})


def declare_source(project, job, **keys):
    """A pipeline `p`, in which this job fills bronze.t."""
    project.write("python_jobs/job.py", textwrap.dedent(job).lstrip("\n"))
    project.pipeline("p", {"bronze": {"t": {"source": "python", "job": "job.py", **keys}}})


class WarmPython:
    def __init__(self):
        self.server, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-P", "-c", _SERVER, str(theirs.fileno())]
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()])

    def launch(self, folder):
        return _Forked(self.server, folder)

    def stop(self):
        self.server.close()
        stop_tree(self.process)


class _Forked:
    """As much of `Popen` as Pilake uses."""

    def __init__(self, server, folder):
        (orders, stdin), (stdout, replies), (stderr, output) = os.pipe(), os.pipe(), os.pipe()
        socket.send_fds(server, [bytes(folder)], [orders, replies, output])
        for pipe in (orders, replies, output):
            os.close(pipe)
        self.stdin, self.stdout, self.stderr = os.fdopen(stdin, "wb"), os.fdopen(stdout, "rb"), os.fdopen(stderr, "rb")
        self.pid = int(server.recv(20))
        self._server, self._status, self._mutex = server, None, threading.Lock()

    def wait(self):
        with self._mutex:
            self._status = int(self._server.recv(20)) if self._status is None else self._status
        return self._status

    def terminate(self):
        os.kill(self.pid, signal.SIGTERM)
