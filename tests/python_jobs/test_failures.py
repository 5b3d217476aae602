"""However a job fails, the error says where, the table stays as it was, and nothing is left running."""

import os
import re
import signal
import subprocess
import time

import psutil
import pytest

from pilake.errors import PilakeError
from tests.privacy.people import PERSONAL, consent, register
from tests.privacy.test_gate import CAIO, FOUR
from tests.support.engines import parquet
from tests.support.python_jobs import declare

pytestmark = pytest.mark.slow

HEAD = "import ctypes, os, signal, socket, sys, time, pandas as pd\ndef transform(t):\n    yield t + 10\n    "
REFUSED = "s = socket.socket(); s.bind(('127.0.0.1', 0)); socket.create_connection(s.getsockname())"


@pytest.mark.parametrize(
    ("fault", "keys", "message", "retryable"),
    [
        ("t['idd']", {}, r"python_jobs/job.py:4: KeyError: 'idd'", False),
        ("import helper; helper.fail()", {}, r"python_jobs/helper.py:2: ZeroDivisionError", False),
        ("import broken", {}, r"python_jobs/broken.py:1: SyntaxError", False),
        ("import sklearnn", {}, r"job.py:4: ModuleNotFoundError.*docker/requirements.txt", False),
        ("yield [1]", {}, r"job.py:4: transform must give .* and it gave list", False),
        ("yield pd.DataFrame({'id': [1, 'a']})", {}, r"job.py:4: The column `id` holds .*\(int, str\)", False),
        ("yield pd.DataFrame({'id': ['a']})", {}, r"`id` as bigint in one frame and text in another", False),
        ("yield t.assign(ID=1)", {}, r"several columns called `id`", False),
        ("sys.exit(0)", {}, r"job.py:4: SystemExit", False),
        ("os._exit(0)", {}, r"left with the status 0 before it had ended, in python_jobs/job.py", False),
        ("ctypes.string_at(0)", {}, r"crashed \(Segmentation fault\) .* python_jobs/job.py:4", False),
        ("os.fork() and os._exit(3); time.sleep(900)", {}, r"left with the status 3", False),
        ("os.kill(os.getpid(), signal.SIGKILL)", {}, r"was killed.*probably run out of memory", True),
        ("bytearray(1 << 60)", {}, r"job.py:4: MemoryError. It ran out of memory", False),
        ("x = b'x' * (400 << 20); time.sleep(900)", {"memory": "350m"}, r"`memory` of 350m, in .*job.py:4", False),
        ("time.sleep(900)", {"timeout": "3s"}, r"past its timeout of 3 s, in python_jobs/job.py", False),
        (REFUSED, {}, r"job.py:4: ConnectionRefusedError", True),
    ],
)
def test_a_failure_is_explained_and_loses_nothing(python_project, fault, keys, message, retryable):
    project = python_project
    project.write("python_jobs/helper.py", "def fail():\n    1 / 0\n")
    project.write("python_jobs/broken.py", "def (")
    project.pipeline("p", {"gold": {"t": {"sql": "SELECT 7 AS id"}}})
    project.run("p")
    declare(project, HEAD + fault, **keys)
    with pytest.raises(PilakeError, match=message) as raised:
        project.run("p")
    assert raised.value.retryable == retryable
    assert project.rows("FROM gold.t") == [(7,)] and not list(project.lake.store.entries("_work"))


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("ending", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.long)])
def test_a_job_and_what_it_started_end_with_the_run(project, ending):
    job = """
    import os, subprocess, time, pyarrow as pa
    def transform(t: pa.Table):
        child = subprocess.Popen(["sleep", "900"])
        print(os.getpid(), child.pid)
        time.sleep(900)
    """
    declare(project, job)
    with subprocess.Popen(project.command("run", "p"), cwd=project.root, stdout=subprocess.PIPE, text=True) as run:
        pids = next(re.findall(r"\d+", line) for line in run.stdout if re.match(r"gold\.t: \d+ \d+", line))
        assert all(map(is_running, map(int, pids)))
        os.kill(run.pid, ending)
    deadline = time.monotonic() + 60
    while any(map(is_running, map(int, pids))):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def declare_personal(project, body):
    register(project, "purposes", ("people", "study", "consent"))
    project.write(
        "people.parquet", parquet(FOUR, [("id", "int64"), ("cpf", "string"), ("nome", "string"), ("c", "string")])
    )
    project.write("python_jobs/job.py", f"import os, sys, pilake\ndef transform(people, run):\n    {body}\n")
    source = {"source": "file", "path": "people.parquet", "personal": PERSONAL}
    table = {"python_job": "job.py", "inputs": ["bronze.people"], "purpose": "study"}
    project.pipeline("p", {"bronze": {"people": source}, "silver": {"t": table}})


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("int(people.nome[0])", r"job\.py:4: ValueError \(the message is not shown"),
        ("{}[people.nome[0]]", r"job\.py:4: KeyError \(the message is not shown"),
        ("getattr(people, people.nome[0])", r"job\.py:4: AttributeError \(the message is not shown"),
        ("raise pilake.PilakeError(people.nome[0])", r"job\.py:4: PilakeError \(the message is not shown"),
        ("return people.assign(x=[{1: people.nome[0]}])", r"The column `x` holds"),
        ("people['nomee']", r"job\.py:4: KeyError: 'nomee'"),
    ],
)
def test_a_personal_job_shows_its_line_and_no_value(python_project, capfd, caplog, fault, message):
    caplog.set_level("INFO")
    declare_personal(python_project, f"print(people); os.write(1, people.nome[0].encode())\n    {fault}")
    consent(python_project, CAIO)
    with pytest.raises(PilakeError, match=message) as raised:
        python_project.run("p")
    shown = "".join([*capfd.readouterr(), caplog.text, str(raised.value)])
    assert "printed line(s) are not shown" in shown
    assert "Caio" not in shown and CAIO not in shown


def test_a_job_sees_only_who_consents_and_an_empty_table_says_why(python_project):
    project = python_project
    declare_personal(project, "return people.assign(p=run.pseudonym(people.cpf), m=run.mask_cpf(people.cpf))")
    (warning,) = project.run("p")["silver.t"].warnings
    assert "All 4 row(s) of bronze.people were withheld" in warning and "privacy import consents" in warning
    consent(project, CAIO)
    assert project.run("p")["silver.t"].warnings == []
    assert project.rows("SELECT nome, p = pseudonym(cpf), m = mask_cpf(cpf) FROM silver.t") == [("Caio", True, True)]
