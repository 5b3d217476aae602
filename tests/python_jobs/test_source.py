"""`source: python`: its records, and the state that is committed with them."""

import json
import random
import re
import subprocess
import threading
import time
from datetime import UTC, date, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import pilake
from pilake.cli.template import write_workspace
from pilake.errors import PilakeError
from pilake.pipeline.loading import load_plan
from tests.support.python_jobs import declare_source

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("python_project")]


def ids(project):
    return [id for (id,) in project.rows("SELECT id FROM bronze.t ORDER BY id")]


def test_dicts_lists_and_frames_become_rows(project):
    job = """
    import numpy as np, pandas as pd, pyarrow as pa
    from decimal import Decimal
    def extract():
        record = {"id": np.int64(1), "At": pd.Timestamp("2026-01-02 03:00-03:00"), "tags": ("a", np.float32(2))}
        yield record
        record.update(id=2, At=pd.NaT, tags=None, price=Decimal("0.10"))
        yield [record, {"id": "three"}]
        yield pd.DataFrame({"id": [4], "day": "2026-01-02", "n": None})
        yield pa.table({"id": [5], "n": [7]})
    """
    declare_source(project, job, columns={"id": "integer", "day": "date"})
    assert project.run("p")["bronze.t"].rescued == 1
    assert project.rows('SELECT id, "at", tags, price, day, _rescued FROM bronze.t ORDER BY _row') == [
        (1, datetime(2026, 1, 2, 6, tzinfo=UTC), '["a",2.0]', None, None, None),
        (2, None, None, Decimal("0.1"), None, None),
        (None, None, None, None, None, '{"id":"three"}'),
        (4, None, None, None, date(2026, 1, 2), None),
        (5, None, None, None, None, None),
    ]
    assert project.rows("SELECT n FROM bronze.t WHERE id = 5") == [(7,)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("yield 5", r"job.py:3: extract must yield dicts, .* gave int"),
        ("yield {'id': object()}", r"job.py:3: A value of the type object cannot be stored"),
        ("yield {'id': 1}", r"left `run.state` as it was, so its next run would double them"),
        ("yield {'id': 1}; run.state['at'] = datetime.date.today()", r"`run.state` would not come back as it is"),
        ("yield {'id': 1}; run.state[1] = 2", r"`run.state` would not come back as it is"),
        ("run.state['n'] = 1; run.checkpoint(); return [{'id': 1}]", r"needs a function that yields"),
        ("run.state['n'] = 1; yield {'id': 1}; 1 / 0", r"job.py:3: ZeroDivisionError"),
    ],
)
def test_a_source_that_is_wrong_loads_nothing(project, body, message):
    declare_source(project, f"import datetime\ndef extract(run):\n    {body}\n", mode="incremental")
    with pytest.raises(PilakeError, match=message):
        project.run("p")
    assert project.lake.stored("bronze.t") is None


def test_state_needs_the_incremental_mode(project):
    declare_source(project, "def extract(run):\n    yield run.state\n")
    assert "uses `run.state`, so bronze.t needs mode: incremental" in pilake.open(project.root).check()[0]
    declare_source(project, "def extract(run):\n    yield getattr(run, 'state')\n")
    with pytest.raises(PilakeError, match=r"job.py:2: `run.state` needs mode: incremental"):
        project.run("p")


@pytest.mark.parametrize(("path", "warnings"), [("in/people.csv", 1), ("lake/01_bronze/people", 1), ("in/rain.csv", 0)])
def test_check_warns_of_a_source_that_names_personal_files(project, path, warnings):
    people = {"source": "file", "path": "in/people.csv", "personal": {"subject": "cpf"}}
    project.pipeline("q", {"bronze": {"people": people}})
    declare_source(project, f"def extract():\n    return read({path!r})\n")
    found = [str(problem) for problem in load_plan(project.workspace).problems]
    assert sum("bronze.t may load the files of bronze.people" in text for text in found) == len(found) == warnings


def test_a_doubt_about_the_date_is_not_settled_by_a_guess(project):
    job = "def extract(run):\n    return [{'at': row.ts} for row in fetch(run)]\n"
    declare_source(project, job)
    assert "may use the run's date" in pilake.open(project.root).check()[0]
    declare_source(project, job, mode="overwrite")
    assert pilake.open(project.root).check() == []


def test_a_source_that_uses_the_date_replaces_that_date(project):
    job = "def extract(run):\n    return [{'id': int(run.ds_nodash) + int(open('n').read())}]\n"
    declare_source(project, job)
    for day, extra in (("2026-11-01", 0), ("2026-11-02", 0), ("2026-11-01", 10)):
        project.write("n", str(extra))
        project.run("p", date=day)
    assert project.rows("SELECT id, day(_date) FROM bronze.t ORDER BY 2") == [(20261111, 1), (20261102, 2)]


COUNTING = """
def extract(run):
    for id in range(run.state.get("next", 0), int(open("n").read())):
        if id == 4:
            open("four")
        yield {"id": id}
        run.state = {"next": id + 1}
        run.checkpoint()
"""


def test_a_table_that_turns_incremental_doubles_nothing_and_a_failed_rebuild_keeps_it(project):
    declare_source(project, "def extract(): return [{'id': 0}, {'id': 1}]")
    project.run("p")
    declare_source(project, COUNTING, mode="incremental")
    four = project.write("four", "")
    for count in (3, 6, 6):
        project.write("n", str(count))
        report = project.run("p")["bronze.t"]
        assert ids(project) == list(range(count))
    assert not report.changed
    four.unlink()
    with pytest.raises(PilakeError, match="FileNotFoundError"):
        project.run("p", rebuild=True)
    assert ids(project) == list(range(6))


# It dies at the step that the file `fuse` names. A page's state is noted before its rows, or after them.
PAGES = """
import os, random, signal, time, pyarrow as pa

def extract(run):
    fuse, pause = map(float, open("fuse").read().split())
    def step():
        nonlocal fuse
        time.sleep(pause)
        if (fuse := fuse - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
    for page in range(run.state.get("next", 0), 20):
        chance, ids = random.Random(page), range(page * 10, page * 10 + 10)
        if chance.random() < 0.5:
            run.state["next"] = page + 1
        for rows in [pa.table({"id": ids})] if chance.random() < 0.3 else [{"id": id} for id in ids]:
            step()
            yield rows
        step()
        run.state["next"] = page + 1
        if chance.random() < 0.7:
            run.checkpoint()
        print("page", page)
"""


@pytest.mark.parametrize(
    ("seed", "commit_rows"),
    [(0, 25), *(pytest.param(seed, 2 + seed**3 // 4, marks=pytest.mark.long) for seed in range(1, 9))],
)
def test_a_job_that_is_killed_at_random_points_loses_and_doubles_nothing(project, seed, commit_rows):
    chance, kills = random.Random(seed), 0
    declare_source(project, PAGES, mode="incremental")
    project.settings({"PILAKE_COMMIT_ROWS": commit_rows})
    while True:
        project.write("fuse", f"{chance.randint(1, 70)} 0")
        try:
            project.run("p")
            break
        except PilakeError as error:
            assert "was killed" in str(error) and (kills := kills + 1) < 100
        if stored := project.lake.stored("bronze.t"):
            assert ids(project) == list(range(10 * stored.state.source["python"]["next"]))
    assert kills and ids(project) == list(range(200))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.long
def test_so_does_a_run_that_is_killed(project, seed):
    chance = random.Random(seed)
    declare_source(project, PAGES, mode="incremental")
    project.settings({"PILAKE_COMMIT_ROWS": 10})
    project.write("fuse", "0 0.01")
    for last in sorted(chance.sample(range(3, 18), 3)):
        with subprocess.Popen(project.command("run", "p"), cwd=project.root, stdout=subprocess.PIPE, text=True) as run:
            any(int(page) >= last for line in run.stdout for page in re.findall(r"page (\d+)", line))
            time.sleep(chance.random() / 10)
            run.kill()
        if stored := project.lake.stored("bronze.t"):
            assert ids(project) == list(range(10 * stored.state.source["python"]["next"]))
    project.write("fuse", "0 0")
    project.run("p")
    assert ids(project) == list(range(200))


TOWNS = {"PI": ["Bom Jesus", "Teresina"], "RS": ["Bom Jesus", "Pelotas"], "SC": ["Lages", "Bom Jesus"]}


@pytest.fixture
def ibge():
    """A local server with the two routes that the example uses. It is busy when it is first asked for SC."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(state := [*self.path.split("/"), ""][2])
            towns = [{"id": hash((state, name)) % 10**12, "nome": name} for name in TOWNS.get(state, [])]
            states = [{"sigla": name, "regiao": {"nome": "Nordeste" if name == "PI" else "Sul"}} for name in TOWNS]
            self.send_response(503 if asked.count("SC") == 1 and state == "SC" else 200)
            self.end_headers()
            self.wfile.write(json.dumps(towns or states).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield {"api": f"http://127.0.0.1:{server.server_port}"}, asked
        server.shutdown()


def test_the_example_goes_on_from_the_request_that_failed(project, ibge):
    params, asked = ibge
    write_workspace(project.root, examples=True)
    with pytest.raises(PilakeError, match=r"python_jobs/towns.py:9: HTTPError: 503") as raised:
        project.run("towns", params=params)
    assert raised.value.retryable and project.rows("SELECT count(*) FROM bronze.towns") == [(4,)]
    project.run("towns", params=params)
    assert project.rows("FROM gold.namesakes") == [("Bom Jesus", 3, "PI, RS, SC")]
    assert project.run("towns", params=params)["gold.namesakes"].skipped
    assert asked == ["", "PI", "RS", "SC", "", "SC", ""]
