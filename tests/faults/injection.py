"""The faults. Each is a block, after which the cluster's machines are whole again and Pilake is on its own."""

from contextlib import contextmanager

from tests.faults.disks import filled

_KILL_SCHEDULER = """
for process in /proc/[0-9]*; do
    case "$(tr '\\0' ' ' < $process/cmdline)" in "airflow scheduler"*) kill -9 "${process#/proc/}" && found=1 ;; esac
done
test -n "$found"
"""


@contextmanager
def _killed(host, container):
    host.docker("kill", container)
    try:
        yield
    finally:
        host.docker("start", container)


def worker(cluster, name):
    return _killed(cluster.workers[name], "pilake-worker")


def minio(cluster, _):
    return _killed(cluster.master, cluster.container("minio")["Id"])


def redis(cluster, _):
    return _killed(cluster.master, cluster.container("redis")["Id"])


def postgres(cluster, _):
    return _killed(cluster.master, cluster.container("postgres")["Id"])


@contextmanager
def scheduler(cluster, _):
    """The master starts it again by itself."""
    cluster.in_master("airflow", "sh", "-c", _KILL_SCHEDULER)
    yield


@contextmanager
def network(cluster, name):
    """Packets between the master and a worker vanish, as when a cable is pulled."""
    address = cluster.workers[name].address
    rules = [("INPUT", "--source", address), ("OUTPUT", "--destination", address)]
    for rule in rules:
        cluster.master.run("iptables", "--insert", *rule, "--jump", "DROP")
    try:
        yield
    finally:
        for rule in rules:
            cluster.master.run("iptables", "--delete", *rule, "--jump", "DROP")


def disk(cluster, _):
    """The master's data folder must be on a `small_disk`."""
    return filled((cluster.root / cluster.settings["PILAKE_MASTER_DATA"]).parent)


FAULTS = {fault.__name__: fault for fault in (worker, minio, redis, postgres, scheduler, network, disk)}
