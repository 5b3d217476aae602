"""What the Lake page adds to the memory of Airflow's API server, with 200 tables on MinIO.

One server is measured after the calls that Airflow's own pages make, and again after the Lake page has been shown
many times. The plugin's cost before that, which every Airflow process pays, is measured in a process of its own.
It also times the preview of a table of a million rows, beside the build that it follows.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import requests

from benchmarks.measure import PILAKE, QUIET, measure, target
from pilake.lake.previews import first_rows
from pilake.lake.selection import select
from tests.serving.helpers import copy_shop
from tests.serving.large_lake import multiply_shop
from tests.support.project import Project
from tests.support.servers import answers, minio_server
from tests.support.tools import free_port, running

TABLES, VISITS = 200, 20
OWN_CALLS = ("ui/config", "ui/dags", "api/v2/dags", "api/v2/plugins", "api/v2/assets", "api/v2/pools", "dags")
LOAD_PLUGIN = """
import psutil, runpy, airflow.plugins_manager, airflow.configuration
before = psutil.Process().memory_info().rss
runpy.run_path("plugins/pilake_lake.py")
print((psutil.Process().memory_info().rss - before) / 2**20)
"""


def memory(process):
    """Resident MiB, shared libraries' pages included."""
    server = psutil.Process(process.pid)
    return sum(part.memory_info().rss for part in (server, *server.children(recursive=True))) / 2**20


def timed(session, url):
    start = time.perf_counter()
    session.get(url, timeout=300).raise_for_status()
    return time.perf_counter() - start


def preview_share(project):
    """The CPU time of a preview, as a share of that of the simplest run that writes the table."""
    columns = "range AS id, hash(range) % 1000 AS shop, md5(range::TEXT) AS code, range / 7 AS total"
    project.pipeline("large", {"silver": {"large": {"sql": f"SELECT {columns} FROM range(1000000)"}}})
    run = measure([*PILAKE, "run", "large"], cwd=project.root)
    lake = project.lake
    selection, start = select(lake, "silver.large"), time.process_time()
    assert len(first_rows(lake, selection)["rows"]) == 10
    preview = time.process_time() - start
    print(f"A preview of a million rows: {preview:.3f} CPU-s, in a run of {run.cpu:.2f}")
    return preview / run.cpu


def main():
    with tempfile.TemporaryDirectory() as folder, minio_server() as minio:
        project, port = copy_shop(Project(folder), "plugins"), free_port()
        project.settings(minio.new_lake())
        project.cli("run", "shop", check=True)
        share = preview_share(project)
        multiply_shop(project.lake.store, TABLES)
        settings = {
            "AIRFLOW_HOME": folder,
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "true",
            "MALLOC_ARENA_MAX": "1",  # as on the master
        }
        options = {"env": {**os.environ, **QUIET, **settings}, "cwd": folder}
        subprocess.run(
            [sys.executable, "-m", "pilake.airflow.master.embedded"], check=True, capture_output=True, **options
        )
        loading = float(subprocess.check_output([sys.executable, "-c", LOAD_PLUGIN], **options).split()[-1])

        url, session = f"http://127.0.0.1:{port}", requests.Session()
        command = [sys.executable, "-m", "airflow", "api-server", "--host", "127.0.0.1", "--port", port]
        with running(command, Path(folder, "log"), lambda: answers(f"{url}/api/v2/version"), 600, **options) as server:
            token = session.get(f"{url}/auth/token", timeout=300).json()["access_token"]
            session.headers["Authorization"] = f"Bearer {token}"
            own = [timed(session, f"{url}/{path}") for _ in range(3) for path in OWN_CALLS]
            before, peak, times = memory(server), 0, []
            for number in range(VISITS):
                times.append(timed(session, f"{url}/lake/"))
                timed(session, f"{url}/lake/?table=silver.orders_{number % 39 + 1}")
                peak = max(peak, memory(server))
    print(f"API server: {before:.1f} MiB before, at most {peak:.1f} MiB during {VISITS} visits")
    print(f"Loading the plugin: {loading:.2f} MiB in each process")
    print(f"The page: {times[0]:.2f} s at first, then {statistics.median(times):.3f} s")
    print(f"Airflow's own calls: {statistics.median(own):.3f} s")
    met = [
        target("MiB that the page adds to the master", peak - before + 3 * loading, at_most=15),
        target("A preview's share of its run", share, at_most=0.05),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
