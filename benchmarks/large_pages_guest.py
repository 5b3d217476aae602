"""The first process of the machine that large_pages.py emulates. It starts the master, deploys, and prints figures."""

import json
import mmap
import os
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from contextlib import suppress
from pathlib import Path

GROUP, SHARED = Path("/sys/fs/cgroup/airflow"), Path("/var/lib/pilake")
POSTGRES = {"user": 999, "group": 999, "cwd": "/"}
# What docker/Dockerfile sets.
IMAGE = {
    "PYTHONPATH": "/opt/pilake/package:/libraries",
    "AIRFLOW_CONFIG": "/opt/pilake/airflow.cfg",
    "AIRFLOW_HOME": "/tmp/airflow",
    "LANG": "C.UTF-8",
    "PYTHONUNBUFFERED": "1",
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
SET_UP = """
mkdir /applets; for name in mount hostname ip; do ln -s /bin/busybox /applets/$name; done; PATH=$PATH:/applets
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t cgroup2 groups /sys/fs/cgroup; mount -t devtmpfs dev /dev
mkdir -p /dev/shm /data /run/postgresql /sys/fs/cgroup/airflow; mount -t tmpfs shm /dev/shm
mount --bind /run /var/run
chown 999:999 /data /run/postgresql; chmod 755 /; chmod 1777 /tmp; [ -e /bin/sh ] || ln -s bash /bin/sh
printf 'root:x:0:0::/root:/bin/sh\\npostgres:x:999:999::/data:/bin/sh\\n' > /etc/passwd
echo 127.0.0.1 localhost pi > /etc/hosts; hostname pi; ip link set lo up
echo +memory > /sys/fs/cgroup/cgroup.subtree_control
"""
held = [0]


def start(plan):
    subprocess.run(["/bin/busybox", "sh", "-ec", SET_UP], check=True)
    (GROUP / "memory.max").write_text(f"{plan['limit']}M")
    programs, settings = "/usr/lib/postgresql/15/bin", plan["environment"]
    initdb = [f"{programs}/initdb", "--auth-local=trust", "--no-locale", "--encoding=UTF8", "--no-sync", "/data/15"]
    subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **POSTGRES)
    subprocess.Popen(
        [f"{programs}/postgres", "-D", "/data/15", "-c", "listen_addresses=", *plan["postgres"]], **POSTGRES
    )
    password = urllib.parse.urlsplit(settings["AIRFLOW__CELERY__BROKER_URL"]).password
    subprocess.Popen(["/usr/bin/redis-server", "--requirepass", password, "--save", ""], stdout=subprocess.DEVNULL)
    enter = f"echo $$ > {GROUP}/cgroup.procs && exec /usr/bin/python3 -m pilake.airflow.launcher"
    subprocess.Popen(["/bin/bash", "-c", enter], env={**os.environ, **IMAGE, **settings})
    threading.Thread(target=sample, daemon=True).start()


def table(path):
    return {name.rstrip(":"): int(value) for name, value, *_ in map(str.split, path.read_text().splitlines())}


def sample():
    """What the kernel cannot take back, and the files that are mapped, which it would have to read again at once."""
    while True:
        figures = table(GROUP / "memory.stat")
        held[0] = max(held[0], figures["anon"] + figures["kernel"] + figures["file_mapped"])
        time.sleep(2)


def report(stage):
    figures = {
        "stage": stage,
        "peak_mib": int((GROUP / "memory.peak").read_text()) >> 20,
        "peak_held_mib": held[0] >> 20,
        "oom_kills": table(GROUP / "memory.events")["oom_kill"],
        "cpu_seconds": table(GROUP / "cpu.stat")["usage_usec"] // 1_000_000,
        "board_mib": table(Path("/proc/meminfo"))["MemTotal"] >> 10,
        "page_size": mmap.PAGESIZE,
    }
    print("figures", json.dumps(figures))


def call(path, token="", body=None, method=None):
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    request = urllib.request.Request(f"http://127.0.0.1:8080{path}", body and json.dumps(body).encode(), headers)
    request.method = method or request.get_method()
    with urllib.request.urlopen(request, timeout=1800) as reply:
        return json.load(reply)


def wait_for(condition):
    deadline = time.monotonic() + 7200
    while time.monotonic() < deadline:
        assert os.waitpid(-1, os.WNOHANG)[1] == 0, "a service has failed"
        with suppress(OSError):
            if condition():
                return
        time.sleep(5)
    raise TimeoutError


def deploy(version):
    """As `pilake master deploy` does."""
    (SHARED / "code/next").write_text(version)
    (SHARED / "code/next").replace(SHARED / "code/current")
    wait_for(lambda: json.loads((SHARED / "parsed.json").read_text())["version"] == version)
    assert not (errors := json.loads((SHARED / "parsed.json").read_text())["errors"]), errors


def main():
    os.environ["PATH"] = "/usr/bin:/bin"
    plan = json.loads(Path("/plan.json").read_text())
    start(plan)
    deploy(plan["first"])
    wait_for(lambda: call("/api/v2/monitor/health")["scheduler"]["status"] == "healthy")
    report("started")
    login = {"username": "admin", "password": plan["environment"]["PILAKE_MASTER_ADMIN_PASSWORD"]}
    token = call("/auth/token", body=login)["access_token"]
    for path in ("/ui/dags", "/api/v2/dags/shop/details", "/ui/grid/structure/shop"):
        call(path, token)
    deploy(plan["second"])
    assert call("/api/v2/dags", token)["total_entries"] > 50
    report("deployed")
    call("/api/v2/dags/many_0", token, {"is_paused": False}, "PATCH")
    call("/api/v2/dags/many_0/dagRuns", token, {"logical_date": None})
    wait_for(lambda: call("/api/v2/dags/many_0/dagRuns/~/taskInstances?state=queued", token)["task_instances"])
    time.sleep(30)  # for the task to reach Redis
    report("triggered")
    subprocess.run(["/bin/busybox", "poweroff", "-f"])


if __name__ == "__main__":
    main()
