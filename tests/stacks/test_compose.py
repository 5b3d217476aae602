"""Stacks on a laptop: plain Compose, no Redis, and the commands."""

import re
import subprocess

import pytest

from pilake.errors import ConfigError, TransientError
from pilake.stacks.definition import AIRBYTE_CONTAINER
from pilake.stacks.manager import Stacks
from tests.stacks.helpers import IMAGE, ids, service, stack_events, write_stack
from tests.support.tools import wait_for

pytestmark = pytest.mark.docker


def starts_and_removals(events):
    return [(action, stack) for _, action, stack in events if action != "die"]


def test_a_run_starts_each_stack_once_for_the_tables_that_need_it_and_stops_it_after_a_failure(on_pc, pc):
    write_stack(on_pc, "first")
    write_stack(on_pc, "second")
    on_pc.write("a.csv", "n\n1\n")
    on_pc.pipeline(
        "p",
        """
        bronze:
          a: {source: file, path: a.csv, stacks: first}
        silver:
          b: {sql: SELECT n FROM bronze.a, stacks: second}
          c: {sql: SELECT error('no') AS n FROM silver.b, stacks: second}
        """,
    )
    with stack_events(pc, on_pc.prefix) as events:
        assert on_pc.cli("run", "p").returncode == 1
    assert on_pc.rows("SELECT n FROM silver.b") == [(1,)]
    expected = [("start", "first"), ("destroy", "first"), ("start", "second"), ("destroy", "second")]
    assert starts_and_removals(events) == expected


def test_a_person_holds_a_stack_until_down_or_the_time_limit_and_never_stops_it_under_a_run(on_pc, pc):
    show = {"x-pilake": {"show": {"page": "http://{main:80}"}}}
    write_stack(on_pc, "s", show, main=service(ports=["127.0.0.1::80"]))
    on_pc.settings({"PILAKE_STACK_MEMORY": "1g"})
    assert re.search(r"page: http://127\.0\.0\.1:\d+", on_pc.cli("stack", "up", "s", check=True).stdout)
    started = ids(pc, f"{on_pc.prefix}-s")
    stacks = Stacks(on_pc.workspace)
    with stacks.using(["s"], "nightly/1", "bronze.a"):
        listing = on_pc.cli("stack", "ls", check=True).stdout
        assert re.search(r"s +\S+ +up +[\d.]+ [KM]iB +64 MiB", listing)
        assert re.search(r"by hand \(1\d\d min left\)", listing)
        assert "nightly/1 (bronze.a)" in listing
        assert "64 MiB held of 1 GiB" in listing
        assert "s stays up for nightly/1" in on_pc.cli("stack", "down", "s", check=True).stdout
        assert ids(pc, f"{on_pc.prefix}-s", running_only=True) == started
    stacks.release("nightly/1")
    assert not ids(pc, f"{on_pc.prefix}-s")

    on_pc.cli("stack", "up", "s", "--for", "1s", check=True)
    wait_for(lambda: not ids(pc, f"{on_pc.prefix}-s"), "the time limit")
    assert on_pc.cli("stack", "down", "typo").returncode == 2


def test_a_stack_waits_its_turn_and_one_that_can_never_fit_is_refused_with_the_figures(on_pc, pc):
    for name, memory in {"a": "300m", "b": "300m", "huge": "2g"}.items():
        write_stack(on_pc, name, main=service(memory=memory))
    on_pc.settings({"PILAKE_STACK_MEMORY": "500m"})
    stacks = Stacks(on_pc.workspace)
    with pytest.raises(ConfigError, match=r"'huge' \(2 GiB\) can never fit .* budget for stacks is 500 MiB"):
        stacks.hold("huge", "by hand", 60)
    with stack_events(pc, on_pc.prefix) as events:
        with stacks.using(["a"], "run", "task"):
            command = on_pc.command("stack", "up", "b")
            waiting = subprocess.Popen(command, cwd=on_pc.root, stderr=subprocess.PIPE, text=True)
            assert "Waiting for room for 'b' (300 MiB)" in waiting.stderr.readline()
        stacks.release("run")
        waiting.communicate()
    assert starts_and_removals(events) == [("start", "a"), ("destroy", "a"), ("start", "b")]
    with pytest.raises(ConfigError, match="already held by hand need 600 MiB"):
        stacks.hold("a", "by hand", 60)


@pytest.mark.parametrize(
    ("broken", "timeout", "message"),
    [
        (service("echo last words; sleep 600", retries=2), "5m", "bad-1 is unhealthy"),
        (service("echo last words; sleep 600"), "5s", "not healthy after 5 s|still working"),
        (service("echo last words; sleep 1; tail /dev/zero", memory="16m"), "5m", "going over its memory limit"),
    ],
)
def test_a_stack_that_fails_to_start_is_cleaned_up_and_its_last_lines_are_logged(
    on_pc, pc, caplog, broken, timeout, message
):
    write_stack(on_pc, "s", {"x-pilake": {"timeout": timeout}}, good=service(), bad=broken)
    stacks = Stacks(on_pc.workspace)
    with pytest.raises(TransientError, match=message), stacks.using(["s"], "run", "task"):
        pytest.fail("the stack counted as ready")
    assert "last words" in caplog.text or timeout == "5s"  # a busy machine may not have started it by then
    assert not ids(pc, f"{on_pc.prefix}-s")
    assert not stacks.leases.read().leases


def test_a_one_off_service_must_finish_and_a_stack_that_broke_is_started_again(on_pc, pc):
    job = {"image": IMAGE, "command": ["sleep", "1"], "mem_limit": "16m", "restart": "no"}
    write_stack(on_pc, "s", main=service(), job=job)
    stacks, name = Stacks(on_pc.workspace), f"{on_pc.prefix}-s"
    with stacks.using(["s"], "run", "first"):
        assert len(ids(pc, name)) == 2
        [main] = ids(pc, name, running_only=True)
        pc.docker("kill", main)
        wait_for(lambda: not ids(pc, name, running_only=True), "Docker to list it as exited")
        assert not stacks.machine.is_up("s")
        with pytest.raises(TransientError, match="Another task is using it"), stacks.using(["s"], "other", "task"):
            pass
        assert main in ids(pc, name)
    with stacks.using(["s"], "run", "second"):
        assert stacks.machine.is_up("s")
    (on_pc.root / "stacks/s/docker-compose.yml").unlink()  # stopping needs no file
    stacks.release("run")
    assert not ids(pc, name)


def test_airbyte_is_down_between_syncs_and_its_container_is_kept(on_pc, pc):
    stacks = Stacks(on_pc.workspace)
    with pytest.raises(ConfigError, match="abctl local install"), stacks.using(["airbyte"], "run", "task"):
        pass
    pc.docker("create", "--init", f"--name={AIRBYTE_CONTAINER}", IMAGE, "sleep", "600")
    with stacks.using(["airbyte"], "run", "task"):
        assert pc.containers(f"name={AIRBYTE_CONTAINER}")[0]["State"]["Running"]
    stacks.release("run")
    assert pc.containers(f"name={AIRBYTE_CONTAINER}")[0]["State"]["Status"] == "exited"
    pc.docker("network", "connect", on_pc.prefix, AIRBYTE_CONTAINER)  # A scraper that was killed leaves it so.
    with stacks.using(["airbyte"], "later", "task"):
        assert list(pc.containers(f"name={AIRBYTE_CONTAINER}")[0]["NetworkSettings"]["Networks"]) == ["bridge"]
    stacks.release("later")
    pc.docker("rm", AIRBYTE_CONTAINER)


def test_an_image_is_built_again_only_when_its_folder_changes(on_pc):
    write_stack(on_pc, "s", main={"build": ".", "mem_limit": "16m"})
    on_pc.write("stacks/s/Dockerfile", f"FROM {IMAGE}\nCOPY note /\n")
    on_pc.write("stacks/s/note", "one")
    assert f"{on_pc.prefix}-s-main" in on_pc.cli("stack", "build", "s", check=True).stdout
    assert "up to date" in on_pc.cli("stack", "build", "s", check=True).stdout
    on_pc.write("stacks/s/note", "two")
    assert f"{on_pc.prefix}-s-main" in on_pc.cli("stack", "build", "s", check=True).stdout
    (on_pc.root / "stacks/s/note").unlink()
    failed = on_pc.cli("stack", "build", "s")
    assert failed.returncode == 1
    assert "COPY failed" in failed.stderr
