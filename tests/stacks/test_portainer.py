"""The contract with Portainer.

These tests run against the stand-in, as both generations. With PILAKE_TEST_PORTAINER_URL and
PILAKE_TEST_PORTAINER_PASSWORD they run against that server instead, and make and delete stacks called `contract-*`.
"""

import json
import os
import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import requests
import yaml

from pilake.errors import ConfigError, TransientError
from pilake.stacks.definition import Stack, load_stack
from pilake.stacks.manager import Stacks
from pilake.stacks.portainer import ACTIVE, DEPLOYING, ERROR, INACTIVE, Portainer
from pilake.stacks.portainer_api import PortainerApi, RefusedError
from tests.stacks.helpers import IMAGE, SETUP_TOKEN, portainer_standin, service, write_stack
from tests.support.tools import free_port, wait_for

pytestmark = pytest.mark.docker
REAL = os.environ.get("PILAKE_TEST_PORTAINER_URL")
PASSWORD = os.environ.get("PILAKE_TEST_PORTAINER_PASSWORD", "a password for tests")


@pytest.fixture(scope="module", params=["real"] if REAL else [pytest.param("2.23", marks=pytest.mark.long), "2.45"])
def api(request, tmp_path_factory):
    def set_up(url, token):
        client = PortainerApi(url)
        client.set_up(PASSWORD, setup_token=token)
        return client

    if REAL:
        yield set_up(REAL, os.environ.get("PILAKE_TEST_PORTAINER_SETUP_TOKEN", ""))
        return
    with portainer_standin(request.getfixturevalue("pc"), tmp_path_factory.mktemp("portainer"), request.param) as url:
        yield set_up(url, SETUP_TOKEN)


class Subject:
    """One stack, and Portainer's own view of it."""

    def __init__(self, api, project):
        self.api, self.project, self.name = api, project, f"contract-{secrets.token_hex(4)}"
        self.portainer = Portainer(api)
        self.docker = self.portainer.engine.client
        self.recent = tuple(map(int, api.version().split(".")[:2])) >= (2, 40)
        self.define()

    def define(self, document=None, **services):
        alone = {name: {**spec, "network_mode": "none"} for name, spec in (services or {"main": service()}).items()}
        write_stack(self.project, "s", {"networks": {}, **(document or {})}, **alone)
        self.stack = load_stack(self.project.workspace, "s", self.name)

    def start(self):
        self.portainer.start(self.stack)
        assert self.portainer.engine.is_ready(self.stack)
        assert self.record["Status"] == ACTIVE

    def stop(self):
        self.portainer.stop(self.stack)
        assert not self.containers

    def kill(self, container):
        """Docker may answer before its list of containers shows the death."""
        found = self.docker.inspect_container(container)["Id"]
        self.docker.kill(found)
        wait_for(lambda: self.docker.containers(all=True, filters={"id": found, "status": "exited"}), "its exit")

    @property
    def containers(self):
        return [container["Id"] for container in self.portainer.engine.containers(self.stack)]

    @property
    def record(self):
        return next((stack for stack in self.api.call("GET", "/stacks") or [] if stack["Name"] == self.name), None)

    def ask(self, method, action="", **options):
        """The status and message of a bare request."""
        options.setdefault("params", {"endpointId": self.portainer.environment})
        try:
            self.api.call(method, f"/stacks/{self.record['Id']}{action}", **options)
        except RefusedError as error:
            return error.status, error.message
        return 200, ""

    def leave_a_container(self):
        labels = {"com.docker.compose.project": self.name}
        self.docker.start(self.docker.create_container(IMAGE, ["sleep", "600"], labels=labels, stop_timeout=1)["Id"])


@pytest.fixture
def subject(api, project):
    found = Subject(api, project)
    yield found
    found.portainer.engine.remove_leftovers(found.name)
    if found.record:
        found.ask("DELETE")


def test_start_and_stop_can_be_repeated_and_ready_means_healthy(subject):
    subject.stop()
    subject.define(main=service("sleep 1; touch /ready; exec sleep infinity"))
    subject.start()
    first, number = subject.containers, subject.record["Id"]
    assert subject.docker.inspect_container(first[0])["State"]["Health"]["Status"] == "healthy"
    subject.start()
    assert subject.containers == first
    subject.stop()
    subject.stop()
    assert subject.record["Status"] == INACTIVE
    subject.start()
    assert subject.record["Id"] == number


def test_a_changed_file_is_deployed_with_its_values_unchanged_and_volumes_are_kept(subject):
    awkward = """a $b ${c} #d "e" 'f' \\g é\nsecond line"""
    script = "echo run >> /data/runs; cat /data/runs; touch /ready; exec sleep infinity"
    volume = {"volumes": {"data": None}}
    subject.define(volume, main=service(script, volumes=["data:/data"]))
    subject.start()
    subject.stop()
    subject.define(volume, main=service(script, volumes=["data:/data"], environment={"VALUE": "${VALUE}"}))
    subject.stack = replace(subject.stack, variables={"VALUE": awkward})
    subject.start()
    assert f"VALUE={awkward}" in subject.docker.inspect_container(subject.containers[0])["Config"]["Env"]
    assert subject.docker.logs(subject.containers[0]) == b"run\nrun\n"
    subject.stop()
    subject.docker.remove_volume(f"{subject.name}_data")


def test_the_answers_to_start_and_stop_in_each_state_and_the_way_out_of_each(subject):
    subject.start()
    status, message = subject.ask("POST", "/start")
    assert status == 409
    assert ("already active" if subject.recent else "already running") in message

    subject.docker.remove_container(subject.containers[0], force=True)  # active, with no containers
    status, message = subject.ask("POST", "/start")
    assert status == (409 if subject.recent else 400)
    assert "Stack is already active" in message
    subject.start()

    subject.kill(subject.containers[0])  # active, with a container that has exited, as after a reboot
    subject.start()
    subject.stop()
    status, message = subject.ask("POST", "/stop")
    assert status == 400
    assert "Stack is already inactive" in message


def test_a_stack_marked_inactive_while_its_containers_run_is_started_and_stopped(subject):
    subject.start()
    subject.stop()
    subject.leave_a_container()
    assert subject.ask("POST", "/start")[0] == 409
    assert subject.ask("POST", "/stop")[0] == 400
    subject.stop()
    subject.leave_a_container()
    subject.start()
    subject.stop()


def test_both_calls_name_the_environment_and_a_404_never_counts_as_stopped(subject):
    subject.start()
    for action in ("/start", "/stop"):
        status, message = subject.ask("POST", action, params={})
        assert status == 400
        assert "endpointId" in message
        assert subject.ask("POST", action, params={"endpointId": 9999})[0] == 404
    with pytest.raises(RefusedError, match="404"):
        subject.api.docker(9999)
    with pytest.raises(ConfigError, match=r"no Docker environment 'elsewhere'\. It has: "):
        Portainer(subject.api, "elsewhere")
    subject.portainer.engine.client.base_url = f"{subject.api.url}/api/endpoints/9999/docker"
    with pytest.raises(TransientError):
        subject.portainer.stop(subject.stack)
    subject.portainer = Portainer(subject.api)
    assert subject.portainer.engine.is_ready(subject.stack)


def test_a_failed_deployment_leaves_its_last_lines_in_the_log_and_can_be_put_right(subject, caplog):
    waits = {"depends_on": {"db": {"condition": "service_healthy"}}}
    script = "echo no room for ${DB_PASSWORD}; sleep 1; exit 3"
    subject.define({"x-pilake": {"secrets": ["DB_PASSWORD"]}}, db=service(script), app=service(**waits))
    with pytest.raises(TransientError, match="Stack 's' did not start"):
        subject.portainer.start(subject.stack)
    assert "no room for ***" in caplog.text
    assert not subject.containers  # Portainer has removed them, so the lines were read while it worked
    assert subject.record["Status"] == ERROR if subject.recent else subject.record is None
    subject.define(db=service(), app=service(**waits))
    subject.start()


def test_a_container_that_dies_after_portainer_has_answered_fails_the_start(subject, caplog):
    subject.define(main=service("echo out of luck; sleep 1; exit 3"))
    with pytest.raises(TransientError, match="main-1 exited with status 3"):
        subject.portainer.start(subject.stack)
    assert "out of luck" in caplog.text
    assert subject.record["Status"] == ACTIVE
    subject.stop()


def test_a_deployment_under_way_is_waited_for(subject):
    subject.start()
    waits = {"depends_on": {"main": {"condition": "service_healthy"}}}
    subject.define(main=service("sleep 2; touch /ready; exec sleep infinity"), app=service(**waits))
    with ThreadPoolExecutor() as pool:
        update = pool.submit(subject.ask, "PUT", json={"StackFileContent": subject.stack.content, "Env": []})
        if subject.recent:
            wait_for(lambda: subject.record["Status"] == DEPLOYING, "the deployment", every=0.05)
            assert subject.ask("POST", "/start")[0] == subject.ask("POST", "/stop")[0] == 409
        else:
            wait_for(lambda: len(subject.containers) == 2, "the deployment", every=0.05)
        subject.start()
        assert update.result()[0] == 200
    subject.stop()


def test_a_container_outside_compose_is_started_and_stopped_but_never_removed(subject):
    made = subject.docker.create_container(IMAGE, ["sleep", "600"], name=subject.name, stop_signal="SIGKILL")["Id"]
    subject.stack = Stack(name="airbyte", container=subject.name, memory=0)
    for action, running in [("start", True), ("start", True), ("stop", False), ("stop", False)]:
        getattr(subject.portainer, action)(subject.stack)
        assert subject.docker.inspect_container(made)["State"]["Running"] is running
    subject.docker.remove_container(made)
    with pytest.raises(ConfigError, match="has no container"):
        subject.portainer.start(subject.stack)


def made_in_portainer(subject, variables=None, **services):
    """Make the stack as a person does in Portainer's UI, and forget its file. Gives a check that it is unchanged."""
    content = yaml.safe_dump({"services": {name: {**spec, "network_mode": "none"} for name, spec in services.items()}})
    env = [{"name": name, "value": value} for name, value in (variables or {}).items()]
    body, where = {"Name": subject.name, "StackFileContent": content, "Env": env}, subject.portainer.environment
    made = subject.api.call("POST", "/stacks/create/standalone/string", params={"endpointId": where}, json=body)
    wait_for(lambda: subject.record["Status"] == ACTIVE, "the deployment")
    subject.stack = subject.portainer.external_stack(subject.name)

    def unchanged():
        stored = subject.api.call("GET", f"/stacks/{made['Id']}/file")["StackFileContent"]
        return (subject.record["Env"], subject.record["UpdateDate"], stored) == (env, 0, content)

    return unchanged


def test_a_stack_made_in_portainer_starts_from_every_state_and_is_never_updated_or_deleted(subject):
    slow = service("sleep 1; touch /ready; exec sleep infinity", environment={"REGION": "${REGION}"})
    unchanged = made_in_portainer(subject, {"REGION": "Sul"}, main=slow, job={"image": IMAGE, "command": ["true"]})
    subject.start()
    main, job = f"{subject.name}-main-1", f"{subject.name}-job-1"
    wait_for(lambda: not subject.docker.inspect_container(job)["State"]["Running"], "the job")
    first = subject.containers
    subject.start()  # while it runs
    assert subject.containers == first
    subject.kill(main)  # as after a reboot
    subject.start()
    subject.stop()
    assert subject.record["Status"] == INACTIVE
    subject.start()
    found = subject.docker.inspect_container(main)
    assert found["State"]["Health"]["Status"] == "healthy" and "REGION=Sul" in found["Config"]["Env"]
    subject.stop()
    assert unchanged()


def test_a_stopped_service_of_a_stack_made_in_portainer_is_started_beside_the_others(subject):
    unchanged = made_in_portainer(subject, one=service(), two=service())
    first = subject.containers
    subject.kill(first[1])
    subject.start()
    assert subject.containers == first and unchanged()


def test_a_stack_made_in_portainer_that_fails_is_logged_without_its_secrets(subject, caplog):
    dies = service("echo refused ${db_password}; sleep 1; exit 3")
    unchanged = made_in_portainer(subject, {"db_password": "hunter22"}, main=dies)
    with pytest.raises(TransientError, match="exited with status 3"):
        subject.portainer.start(subject.stack)
    assert "refused ***" in caplog.text and "hunter22" not in caplog.text
    assert unchanged()


# Runs the operators that are named by each line of its input, and answers with the error, if any.
OPERATORS = """
import json, sys
import pilake.airflow

for line in sys.stdin:
    name, arguments = json.loads(line)
    try:
        getattr(pilake.airflow, name)(task_id="task", **arguments).execute({})
        print("answer:", flush=True)
    except Exception as error:
        print("answer:", error, flush=True)
"""


@pytest.fixture
def operate(subject, tmp_path):
    connection = json.dumps({"conn_type": "portainer", "host": subject.api.url, "password": subject.api.api_key})
    env = {**os.environ, "AIRFLOW_HOME": str(tmp_path), "AIRFLOW_CONN_PORTAINER_DEFAULT": connection}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", OPERATORS], env=env, **pipes) as process:

        def operate(verb, **arguments):
            request = [f"Portainer{verb}Operator", {"stack": subject.name, **arguments}]
            print(json.dumps(request), file=process.stdin, flush=True)
            return next(line for line in process.stdout if line.startswith("answer:")).removeprefix("answer:").strip()

        yield operate


def test_the_operators_need_no_file_and_destroy_nothing_that_portainer_cannot_make_again(subject, operate):
    subject.leave_a_container()  # It belongs to a Compose project that was not made through Portainer.
    assert f"Portainer has no Compose stack '{subject.name}'" in operate("Start")
    assert operate("Stop") == ""
    assert subject.containers and not subject.portainer.engine.is_running(subject.stack)
    subject.portainer.engine.remove_leftovers(subject.name)

    unchanged = made_in_portainer(subject, main=service())
    for arguments in ({}, {"workspace": str(subject.project.root)}):
        assert operate("Stop") == ""
        assert not subject.containers and subject.record["Status"] == INACTIVE
        assert operate("Start", **arguments) == ""
        assert subject.portainer.engine.is_ready(subject.stack)
    assert unchanged()


@pytest.mark.long
def test_a_failed_start_stops_a_stack_made_in_portainer_only_if_it_was_not_running(subject, operate):
    unchanged = made_in_portainer(subject, main=service("exec sleep infinity", retries=5))
    assert "is unhealthy" in operate("Start", start_timeout=600)
    assert subject.portainer.engine.is_running(subject.stack)
    subject.stop()
    assert "is unhealthy" in operate("Start")
    assert not subject.containers and unchanged()


def test_logins(api):
    with pytest.raises(ConfigError, match="answered 401"):
        Portainer(PortainerApi(api.url, "ptr_wrong"))
    with pytest.raises(ConfigError, match="answered 422: Invalid credentials") as caught:
        PortainerApi(api.url).set_up("the wrong password")
    assert "the wrong password" not in str(caught.value)
    again = PortainerApi(api.url)
    assert again.set_up(PASSWORD) != api.api_key
    assert again.environment() == api.environment()

    with requests.Session() as keeps_cookies:
        token = keeps_cookies.post(f"{api.url}/api/auth", json={"Username": "admin", "Password": PASSWORD}).json()[
            "jwt"
        ]
        assert "portainer_api_key" in keeps_cookies.cookies
        headers = {"Authorization": f"Bearer {token}"}
        assert keeps_cookies.post(f"{api.url}/api/stacks/9999/stop", headers=headers).status_code == 403
    assert requests.get(f"{api.url}/api/stacks", headers={**headers, "X-API-Key": api.api_key}).status_code == 403


def test_a_portainer_that_is_off_is_worth_a_retry():
    with pytest.raises(TransientError, match="does not answer"):
        Portainer(PortainerApi(f"http://127.0.0.1:{free_port()}", "key"))


@pytest.mark.skipif(bool(REAL), reason="it restarts and empties the server")
@pytest.mark.long
def test_a_worker_sets_portainer_up_and_recovers_from_its_restart_and_its_loss(on_pc, pc, tmp_path_factory):
    port, data = free_port(), tmp_path_factory.mktemp("portainer")
    on_pc.settings({"PILAKE_PORTAINER_URL": f"http://127.0.0.1:{port}", "PILAKE_PORTAINER_PASSWORD": PASSWORD})
    write_stack(on_pc, "s", {"x-pilake": {"timeout": "20s"}})

    def use(run):
        stacks = Stacks(on_pc.workspace)
        with stacks.using(["s"], run, "task"):
            assert stacks.machine.is_up("s")
        return stacks

    with portainer_standin(pc, data, "2.45", port):
        with pytest.raises(ConfigError, match="PILAKE_PORTAINER_SETUP_TOKEN"):
            use("first")
        on_pc.settings({"PILAKE_PORTAINER_SETUP_TOKEN": SETUP_TOKEN})
        stacks = use("first")
    stacks.release("first")  # with Portainer off
    assert not stacks.machine.present()

    saved = data / "portainer.json"
    saved.write_text(saved.read_text().replace(f'"Status": {ACTIVE}', f'"Status": {DEPLOYING}'))
    with portainer_standin(pc, data, "2.45", port), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Portainer, "patience", 1)
        use("after a restart in mid-deployment").release("after a restart in mid-deployment")
    with portainer_standin(pc, tmp_path_factory.mktemp("empty"), "2.45", port):
        use("after a loss").release("after a loss")
    assert not stacks.machine.present()
