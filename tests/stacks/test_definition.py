import re
import shutil

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pilake.errors import ConfigError
from pilake.pipeline.loading import load_plan
from pilake.stacks.definition import load_stack, stack_names
from pilake.stacks.variables import interpolate, names_in
from tests.stacks.helpers import service, write_stack
from tests.support.project import Project
from tests.support.tools import ROOT

MIB = 1 << 20


def load(project, name="s"):
    return load_stack(project.workspace, name, f"p-{name}", {"PILAKE_NETWORK": "net"})


def test_memory_is_the_sum_of_the_limits_of_every_replica(project):
    limits = {"replicas": "${WORKERS:-2}", "resources": {"limits": {"memory": "1.5G"}}}
    write_stack(
        project,
        "s",
        a=service(memory="${SIZE:-100m}"),
        b={"image": "x", "deploy": limits},
        unused=service(memory="9g", profiles=["debug"]),
    )
    assert load(project).memory == (100 + 2 * 1536) * MIB
    project.settings({"SIZE": "200mb", "WORKERS": "3"})
    assert load(project).memory == (200 + 3 * 1536) * MIB


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("services: {a: {image: x}}", "service 'a' needs a mem_limit"),
        ("services: {a: {image: x, mem_limit: lots}}", "'lots' is not an amount of memory"),
        ("services: {a: {mem_limit: 1g}}", "needs an image or a build"),
        ("services: {a: {image: x, mem_limit: 1g, volumes: ['./data:/data']}}", r"a's mount of \./data"),
        ("services: {a: {image: x, mem_limit: 1g, volumes: [{type: bind, source: ../d, target: /d}]}}", "mount of"),
        ("services: {a: {image: x, mem_limit: 1g, env_file: .env}}", "a's env_file"),
        ("services: {a: {image: x, mem_limit: 1g, environment: {A: '${TOKEN:?}'}}}", "needs the setting TOKEN"),
        ("services: {a: {build: {ssh: default}, mem_limit: 1g}}", "cannot build with 'ssh'"),
        ("x-pilake: {secret: [A]}\nservices: {a: {image: x, mem_limit: 1g}}", "but not secret"),
        ("services:\n  a:\n\timage: x", r"docker-compose.yml:3: "),
        ("services: [a]", "not laid out as a Compose file"),
        ("", "no services"),
    ],
)
def test_a_mistake_in_a_stack_is_named(project, content, message):
    project.write("stacks/s/docker-compose.yml", content)
    with pytest.raises(ConfigError, match=message):
        load(project)


def test_a_name_cannot_lead_out_of_the_stacks_folder(project):
    write_stack(project, "s")
    with pytest.raises(ConfigError, match=r"no stack .* The stacks are: s\."):
        load(project, "../stacks/s")


def test_a_pipeline_that_names_a_missing_stack_or_scraper_has_a_mistake(project):
    write_stack(project, "ingestion")
    project.pipeline("p", {"bronze": {"t": {"source": "scraper", "build": "scrapers/x", "stacks": ["ingeston"]}}})
    problems = " ".join(map(str, load_plan(project.workspace).problems))
    assert "stacks/ingeston/docker-compose.yml, which is missing. Did you mean `ingestion`?" in problems
    assert "There is no scrapers/x/Dockerfile" in problems


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_what_is_sent_has_no_build_and_keeps_every_value_as_it_was_written(project, encoding):
    text = """# needs ${NOTHING:?}
x-base: &base {build: ., mem_limit: 1g, restart: no}
services:
  a:
    <<: *base
    ports: [22:22]
    environment: {VERSION: 1.10, MODE: 0755, CITY: São Paulo}
"""
    project.write("stacks/s/compose.yaml", text.replace("\n", "\r\n").encode(encoding))
    stack = load(project)
    sent = yaml.load(stack.content, yaml.BaseLoader)
    assert sent["services"]["a"] == {
        "image": "p-s-a",
        "mem_limit": "1g",
        "restart": "no",
        "ports": ["22:22"],
        "environment": {"VERSION": "1.10", "MODE": "0755", "CITY": "São Paulo"},
    }
    assert interpolate(sent["networks"]["default"]["name"], stack.variables) == "net"
    assert [(image.name, image.context) for image in stack.images] == [("p-s-a", project.root / "stacks/s")]


def test_a_stack_gets_only_the_settings_that_it_names_and_secrets_of_this_machine(project, tmp_path):
    other = Project(tmp_path / "other")
    for each in (project, other):
        environment = {"A": "${ONE}", "B": "${TWO}", "C": "$WANTED", "D": "$$ESCAPED"}
        write_stack(each, "s", {"x-pilake": {"secrets": ["ONE", "TWO"]}}, main=service(environment=environment))
        each.settings({"WANTED": "yes", "ESCAPED": "no", "AWS_SECRET_ACCESS_KEY": "private"})
    stack = load(project)
    assert set(stack.variables) == {"ONE", "TWO", "WANTED", "PILAKE_NETWORK"}
    assert stack.variables == load(project).variables
    assert len({stack.variables["ONE"], stack.variables["TWO"], load(other).variables["ONE"]}) == 3
    assert stack.mask(f"login {stack.variables['ONE']} failed") == "login *** failed"
    assert (project.workspace.local_dir / "stacks/secret").stat().st_mode & 0o077 == 0


@given(st.text(), st.text(), st.text("abc :/-"))
def test_variables_are_replaced_once_and_escaped_text_is_kept(text, value, default):
    escaped = text.replace("$", "$$")
    template = f"{escaped}${{A}}|${{B:-{default}}}|${{A+set}}|${{B:-${{A}}}}"
    assert interpolate(template, {"A": value}) == f"{text}{value}|{default}|set|{value}"
    assert names_in(template) == {"A", "B"}


@pytest.mark.parametrize("name", ["ingestion", "spark", "shop"])
def test_shipped_stacks_have_health_checks_and_publish_only_on_loopback(project, name):
    shutil.copytree(ROOT / "stacks", project.root / "stacks")
    assert name in stack_names(project.workspace)
    for spec in yaml.safe_load(load(project, name).content)["services"].values():
        assert spec["healthcheck"]["test"]
        assert all(port.startswith("127.0.0.1:") for port in spec.get("ports", []))
        assert all(re.match(r"\w+:", volume) for volume in spec.get("volumes", []))
