"""docs/cluster.md, command by command. The `cluster` fixture has typed step 2, and pasted step 3's join command."""

import re

import pytest

import pilake
from tests.support import manual


def follow(cluster, section, **places):
    """Type a section's commands on the master, and give what each printed. `places` replaces folders under /mnt."""
    for command in manual.commands(section):
        cluster.terminal.type(re.sub(r"/mnt/(\w+)", lambda found: str(places[found[1]]), command))
    return cluster.terminal.printed


def test_the_page_has_no_step_that_these_tests_leave_out():
    """Step 1 prepares a Pi's system and reboots it. tests/cli/test_install.py installs the package."""
    assert [name for name in manual.sections() if manual.commands(name)] == [1, 2, 3, 4, 5, 6]


@pytest.mark.docker
def test_the_master_and_the_pcs_were_set_up_by_buildkit_as_the_page_shows(cluster):
    said = cluster.terminal.printed["pilake master up"]
    assert re.search(r"New DAGs arrive paused.*\bshop\b", said) and "pilake_upkeep" not in said
    ((example,),) = manual.blocks(3, "text")
    shape = re.escape(example.replace("192.168.0.10", cluster.master.address)).replace("CODE", r"[\w.-]+")
    assert re.fullmatch(shape, said.splitlines()[-1]) and pilake.__version__ in example
    for host in (cluster.master, *cluster.workers.values()):
        assert host.docker("version", "--format={{.Server.Version}}").stdout.startswith("26.")
    assert all("CACHED" in done.stderr for done in cluster.joins)
    assert "buildx" in cluster.on_worker("pc1", "docker", "buildx", "version").stdout
    assert cluster.container("airflow")["Config"]["Healthcheck"]["StartInterval"] == 30 * 10**9


@pytest.mark.docker
def test_step_3_shows_the_pcs(cluster):
    printed = follow(cluster, 3)
    for name in cluster.workers:
        assert re.search(rf"{name} +up", printed["pilake worker ls"])
        assert re.search(rf"ok +worker {name}: up.*http://localhost:5555 on that PC", printed["pilake doctor"])
    assert "note  notices: Nobody is told" in printed["pilake doctor"]


@pytest.mark.docker
def test_step_4_runs_an_example(cluster):
    if "success" not in [run["state"] for run in cluster.airflow.runs("shop")]:
        cluster.airflow.run("shop")  # The button itself is pressed in test_cluster.py.
        cluster.airflow.pause("shop")
    printed = follow(cluster, 4)
    assert cluster.settings["PILAKE_MASTER_ADMIN_PASSWORD"] in printed["pilake master passwords"]
    assert "Nordeste" in printed['pilake sql "SELECT * FROM gold.revenue"']


@pytest.mark.docker
def test_step_5_loads_a_file_of_ones_own_beside_the_examples(cluster):
    path, name = re.search(r"(?s)say to `(.+?)`.*The DAG\s+\*\*(\w+)\*\*", manual.sections()[5]).groups()
    cluster.write(path, "day,amount\n2026-03-01,10\n2026-03-02,32\n")
    printed = follow(cluster, 5)
    assert re.search(rf"New DAGs arrive paused.*: {name}\.", printed["pilake master deploy"])
    assert cluster.airflow.call("GET", f"/dags/{name}")["is_paused"]
    cluster.airflow.run(name)
    assert cluster.sql(f"SELECT sum(amount)::INT AS total FROM bronze.{name}") == [{"total": 42}]


@pytest.mark.docker
def test_step_6_takes_a_backup_and_makes_a_login(cluster, tmp_path):
    printed = follow(cluster, 6, backup=tmp_path)
    assert re.search(rf"ok +backup: \d+ min old, in {tmp_path}", printed["pilake doctor"])
    assert "shown only now" in next(said for command, said in printed.items() if "user add" in command)


@pytest.mark.docker
@pytest.mark.long
def test_the_commands_for_every_day(cluster):
    rows = re.findall(r"\| `([^`]+)` on the (Pi|PC) \|", manual.sections()["Every day"])
    assert len(rows) >= 4
    containers, states = {service["Id"] for service in cluster.master.containers()}, []
    for command, where in rows:
        if where == "Pi":
            cluster.terminal.type(command)
        else:
            cluster.workers["pc2"].run("sh", "-ec", command)
            states.append(cluster.worker_states()["pc2"])
    assert states[0] == "drained"
    cluster.wait_for_worker("pc2")
    assert cluster.container("postgres")["Id"] in containers  # `master up` restarts nothing that has not changed.
