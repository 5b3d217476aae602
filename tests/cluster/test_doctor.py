"""Each check of `pilake doctor`, failing on the real fault."""

import os
import re
import sys

import pytest

from pilake.cluster import images
from tests.support.docker import CGROUPS
from tests.support.packages import installed
from tests.support.servers import answers, server_folder
from tests.support.tools import conda_bin, free_port, running


def failures(done):
    found = dict(re.findall(r"(?m)^FAIL  (.+?): (.*)$", done.stdout))
    assert done.returncode == (1 if found else 0), done.stdout + done.stderr
    return found


def doctor_like(cluster, *options, env=None, before=()):
    """Run doctor in a container such as pc2's worker, but for these differences."""
    pc = cluster.workers["pc2"]
    (worker,) = pc.containers("name=^pilake-worker$")
    settings = dict(line.split("=", 1) for line in worker["Config"]["Env"]) | (env or {})
    names = [f"--env={name}" for name in settings if name.startswith(("PILAKE_", "AWS_", "FAKETIME"))]
    common = ("run", "--rm", "--hostname=pc2", "--volumes-from=pilake-worker", *names, *options, images.image("worker"))
    passed = {name: value for name, value in settings.items() if f"--env={name}" in names}
    return pc.docker(*common, *before, "pilake", "doctor", env=passed, check=False)


@pytest.mark.docker
def test_a_sound_cluster_passes_on_both_sides_with_parquet_written_from_the_worker(cluster):
    on_master, on_worker = cluster.pilake("doctor").stdout, cluster.on_worker("pc1", "pilake", "doctor").stdout
    assert [len(re.findall("(?m)^(ok|note) ", text)) for text in (on_master, on_worker)] == [15, 13]
    assert "passed its limit was stopped" in on_master and "Parquet" in on_worker


@pytest.mark.docker
def test_wrong_keys_are_named_with_their_host_and_never_printed(cluster):
    wrong = {
        "PILAKE_CLUSTER_KEY": "stale-secret",
        "AWS_SECRET_ACCESS_KEY": "stale-secret",
        "PILAKE_REDIS_URL": f"redis://:stale-secret@{cluster.master.address}:6379/0",
    }
    done = doctor_like(cluster, env=wrong)
    found = failures(done)
    assert "refused the password of pc2" in found["Redis"] and "master invite" in found["Redis"]
    assert "pc2 holds another cluster key" in found["gateway"]
    assert "AWS_SECRET_ACCESS_KEY" in found["S3"]
    assert "stale-secret" not in done.stdout + done.stderr


@pytest.mark.docker
def test_a_firewall_on_the_master_is_reported_for_each_service(cluster):
    rule = ("INPUT", "-s", cluster.workers["pc2"].address, "-p", "tcp", "--syn", "-j", "REJECT")
    cluster.master.run("iptables", "-I", *rule)
    try:
        found = failures(doctor_like(cluster))
    finally:
        cluster.master.run("iptables", "-D", *rule)
    for service, port in {"Airflow": 8080, "Redis": 6379, "gateway": 8081, "S3": 9000}.items():
        assert f":{port} does not answer" in found[service] and "firewall" in found[service]


@pytest.mark.docker
def test_a_worker_60_seconds_adrift_with_a_full_disk_little_memory_and_another_version(cluster, tmp_path):
    (library,) = conda_bin("libfaketime").parent.glob("lib/**/libfaketime.so.1")
    (tmp_path / "version.py").write_text('__version__ = "0.0.1"\n')
    options = ["--memory=700m", "--tmpfs=/small:size=5m", f"--volume={library.resolve()}:/faketime.so"]
    options += [f"--volume={tmp_path}/version.py:{images.HOME}/package/pilake/__init__.py"]
    env = {"FAKETIME": "+60", "PILAKE_LOCAL_DIR": "/small"}
    found = failures(doctor_like(cluster, *options, env=env, before=("env", "LD_PRELOAD=/faketime.so")))
    assert re.search(r"clock of pc2 is (5[5-9]|6[0-5]) s ahead.*set-ntp", found["clock"])
    assert "only 5 MiB free" in found["free disk"]
    assert "700 MiB of memory" in found["memory"]
    assert re.search(r"Pilake 0\.0\.1.*worker upgrade", found["versions"])
    assert len(found) == 4


@pytest.mark.docker
def test_a_kernel_without_the_memory_controller_and_a_32_bit_system(cluster):
    if not (CGROUPS / "memory").is_dir():
        pytest.skip("with version 2 of control groups, one engine cannot be denied a controller")
    host = cluster.network.host("old-pi", engine=False)
    on_the_network = host.enter
    host.enter = [*on_the_network, "unshare", "--mount", "sh", "-c", f'umount {CGROUPS}/memory && exec "$@"', "sh"]
    host.boot()
    host.enter = on_the_network
    try:
        command = ("linux32", sys.executable, "-m", "pilake", "doctor")
        found = failures(host.run(*command, cwd=cluster.root, env={"PYTHONPATH": str(installed())}, check=False))
    finally:
        host.power_off()
    assert "cgroup_enable=memory" in found["memory limits"]
    assert "Raspberry Pi OS Lite (64-bit)" in found["64-bit system"]


@pytest.mark.server
def test_an_s3_server_that_ignores_conditional_put_is_found_out(project):
    """MinIO learnt If-None-Match: * in May 2024."""
    port, keys = free_port(), {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": "tester-secret"}
    url = f"http://127.0.0.1:{port}"
    with server_folder() as folder:
        (folder / "data" / "old").mkdir(parents=True)
        command = [conda_bin("minio-server=2023.08") / "minio", "server", folder / "data", "--address", url[7:]]
        env = {**os.environ, **keys, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(folder)}
        with running(command, folder / "log", lambda: answers(f"{url}/minio/health/cluster"), env=env):
            lake = {"PILAKE_LAKE": "s3://old/lake", "AWS_ENDPOINT_URL": url}
            project.settings({**lake, "AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "tester-secret"})
            found = failures(project.cli("doctor"))
    assert list(found) == ["conditional PUT"] and "overwrite" in found["conditional PUT"]
