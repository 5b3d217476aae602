"""Runs `pilake privacy run` many times, quickly."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import pandas as pd

# The real command, in a fork for each script: starting Python and pandas thirty times would take a minute.
_SERVER = """
import os, sys, traceback
import openpyxl, pandas, pilake.privacy.script.guard, pilake.privacy.script.running
from pilake.cli import build_app, main
build_app()
for line in sys.stdin:
    if not os.fork():
        for number, name in ((1, "out/stdout.txt"), (2, "out/stderr.txt")):
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT), number)
        sys.argv = ["pilake", *line.split()]
        main()
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@contextmanager
def script_runner(project):
    """Gives a function that runs a script, and returns the exit status and every output as text."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-W", "ignore", "-c", _SERVER], cwd=project.root, **pipes) as server:

        def run(code, *options):
            shutil.rmtree(project.root / "out", ignore_errors=True)
            (project.root / "out").mkdir()
            script = project.write("etl.py", code)
            print("privacy run etl.py", *options, file=server.stdin, flush=True)
            status = int(server.stdout.readline())
            assert script.read_text() == code
            return status, outputs(project)

        yield run


def outputs(project):
    readers = {".parquet": pd.read_parquet, ".xlsx": pd.read_excel}
    paths = (project.root / "out").iterdir()
    return {p.name: readers[p.suffix](p).to_csv() if p.suffix in readers else p.read_text() for p in paths}
