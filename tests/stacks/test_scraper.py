"""Scrapers, with the shipped ingestion stack on a real Docker engine."""

import json
import logging
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest
import requests
from pydantic import ValidationError
from pymongo import MongoClient
from pymongo.errors import OperationFailure

from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.pipeline.sources.scraper import ScraperSource
from pilake.sources import scraper as source
from pilake.stacks.definition import AIRBYTE_CONTAINER
from pilake.stacks.manager import Stacks
from tests.airbyte.standin import airbyte_server
from tests.stacks.helpers import IMAGE
from tests.support.project import Project
from tests.support.servers import minio_server
from tests.support.tools import ROOT, wait_for

docker = pytest.mark.docker
# All that a scraper written for the four variables knows.
PRELUDE = """
import os, sys, time, pymongo
e = os.environ
client = pymongo.MongoClient(f"mongodb://{e['MONGODB_HOST']}:{e['MONGODB_PORT']}/")
db = client[e["MONGODB_DB"]]
out = db[e["MONGODB_COLLECTION"]]
"""
# Stands in for Airbyte's Java connector, which reads a schemaless collection as `_id` and `data`.
MONGODB_CONNECTOR = """
import json, sys, pymongo
config, catalog = (json.load(open(sys.argv[sys.argv.index(flag) + 1])) for flag in ("--config", "--catalog"))
config, stream = config["database_config"], catalog["streams"][0]["stream"]["name"]
client = pymongo.MongoClient(config["connection_string"], username=config["username"], password=config["password"])
for document in client[config["databases"][0]][stream].find():
    record = {"stream": stream, "emitted_at": 0, "data": {"_id": document["_id"], "data": document}}
    print(json.dumps({"type": "RECORD", "record": record}, default=str))
"""


@pytest.fixture(scope="module")
def workspace_with_staging(pc, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("scraping"))
    for folder in ("stacks", "scrapers"):
        shutil.copytree(ROOT / folder, project.root / folder)
    project.settings({"PILAKE_STACK_IDLE": "1s"})  # the lease of the run that is killed
    # Delta's threads stay in the network in which they start, and later tests need them in this one.
    project.pipeline("first", {"silver": {"first": {"sql": "SELECT 1 AS n"}}})
    project.run("first")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in pc.env.items():
            patch.setenv(name, value)
        project.shown = project.cli("stack", "up", "ingestion", check=True).stdout
        project.machine = Stacks(project.workspace).machine
        yield project
        project.cli("stack", "down", "ingestion", check=True)
        assert not project.machine.present()


@pytest.fixture
def shop(workspace_with_staging, pc):
    with pc.inside():
        yield workspace_with_staging


def define(project, name, script, **keys):
    command = ["/opt/venv/bin/python", "-uc", PRELUDE + textwrap.dedent(script)]
    table = {"source": "scraper", "image": "pilake-scrapers-template", "command": command, **keys}
    project.pipeline(name, {"bronze": {name: table}})


def staging(project):
    password = project.machine.stack("ingestion").variables["STAGING_PASSWORD"]
    address = project.machine.address("ingestion", "mongodb", 27017)
    return MongoClient(address, username="pilake", password=password, directConnection=True)


def staged(project, name):
    with staging(project) as client:
        database = client[f"scraper_{name}"]
        return sum(
            database[each].count_documents({}) for each in database.list_collection_names() if each != "_scrapes"
        )


def guests(pc):
    return pc.containers("label=pilake.guest-of")


@docker
def test_the_template_scrapes_a_page_that_another_stack_serves(shop, pc):
    table = {"source": "scraper", "build": "scrapers/template", "env": {"URL": "http://shop:8000"}, "stacks": ["shop"]}
    shop.pipeline("links", {"bronze": {"links": table}})
    shop.cli("run", "links", check=True)
    assert shop.rows("SELECT text, url FROM bronze.links") == [("Mais", "http://shop:8000/2")]
    assert staged(shop, "links") == 0
    assert shop.machine.present() == ["ingestion"]  # which is held by hand
    assert not guests(pc)


@docker
def test_each_run_appends_its_own_scrape_and_the_log_hides_the_password(shop, caplog):
    shop.settings({"AIRFLOW_CONN_SITE": "https://ana:s3cr3t-w0rd@example.org"})
    script = """
        print("logging in with", e["LOGIN"], e["HEADLESS"])
        out.insert_many([{"_id": 1, "n": 2**53 + 1, "tags": ["a"]}, {"_id": 2, "n": "none left"}])
    """
    define(shop, "twice", script, connection="site", env={"LOGIN": "${login}/${password}", "HEADLESS": True})
    with caplog.at_level(logging.INFO, "pilake"):
        shop.run("twice")
        shop.run("twice")
    assert sorted(shop.rows("SELECT n FROM bronze.twice")) == [("9007199254740993",)] * 2 + [("none left",)] * 2
    assert "twice: logging in with ana/*** true" in caplog.text
    assert staged(shop, "twice") == 0


@docker
def test_the_output_of_a_scraper_of_personal_data_is_not_logged(shop, caplog):
    define(shop, "people", "print('Maria Silva'); sys.exit(3)", personal={"subject": "cpf"})
    with caplog.at_level(logging.INFO, "pilake"), pytest.raises(TransientError, match=r"status 3.*not kept"):
        shop.run("people")
    (shop.root / "dags/pipelines/people.yml").unlink()
    assert "Maria Silva" not in caplog.text


@docker
def test_staging_needs_a_login_and_a_scraper_reaches_only_its_own_database(shop):
    with MongoClient(shop.machine.address("ingestion", "mongodb", 27017), directConnection=True) as stranger:
        assert stranger.admin.command("hello")["setName"] == "staging"
        with pytest.raises(OperationFailure, match="authentication"):
            stranger.list_database_names()
    shown = dict(line.strip().split(": ") for line in shop.shown.splitlines()[1:])
    assert requests.get(shown["Mongo Express"]).status_code == 401
    page = requests.get(shown["Mongo Express"], auth=(shown["user"], shown["password"]))
    assert page.ok
    assert "Mongo Express" in page.text

    script = """
        import socket
        try:
            client.scraper_links.links.insert_one({})
        except pymongo.errors.OperationFailure as error:
            own_address = socket.gethostbyname(socket.gethostname())
            closed = socket.socket().connect_ex((own_address, 27017)) != 0
            out.insert_one({"code": error.code, "closed": closed and not own_address.startswith("127.")})
    """
    define(shop, "curious", script)
    shop.run("curious")
    assert shop.rows("SELECT code, closed FROM bronze.curious") == [(13, True)]


@docker
def test_part_of_a_failed_scrape_is_kept_in_the_rejects_and_never_doubles_the_next(shop, pc):
    define(shop, "flaky", "out.insert_one({'page': 1}); sys.exit(3)")
    with pytest.raises(TransientError, match="exited with status 3"):
        shop.run("flaky")
    assert staged(shop, "flaky") == 1
    assert not guests(pc)
    define(shop, "flaky", "out.insert_many([{'page': 1}, {'page': 2}])")
    assert shop.run("flaky")["bronze.flaky"].rejected == 1
    assert shop.rows("SELECT page FROM bronze.flaky ORDER BY 1") == [(1,), (2,)]
    [(raw,)] = shop.rows("SELECT _raw FROM bronze.flaky_rejects")
    assert json.loads(raw)["page"] == {"$numberInt": "1"}
    assert staged(shop, "flaky") == 0


@docker
def test_only_what_was_committed_is_cleaned_up_and_nothing_is_loaded_twice(shop, monkeypatch):
    script = "db.runs.update_one({}, {'$inc': {'n': 1}}, upsert=True); out.insert_one({'n': db.runs.find_one()['n']})"
    define(shop, "careful", script, key=["missing"])
    for run in ("monday", "monday", "tuesday"):  # the second is a retry, which does not scrape again
        with pytest.raises(ConfigError, match="`key`"):
            shop.run("careful", id=run)
    define(shop, "careful", script)
    with monkeypatch.context() as patch:
        patch.setattr(source, "_clean_up", lambda *_: None)  # as if the worker died just after the commit
        shop.run("careful", id="tuesday")
    assert shop.rows("SELECT n FROM bronze.careful ORDER BY 1") == [(1,), (2,)]
    shop.run("careful", id="wednesday")
    assert shop.rows("SELECT n FROM bronze.careful ORDER BY 1") == [(1,), (2,), (3,)]
    assert staged(shop, "careful") == 1  # the scraper's own notes


@docker
def test_overwrite_shows_the_newest_scrape_and_an_empty_one_is_reported(shop):
    define(shop, "newest", "out.insert_one({'n': 1})", mode="overwrite")
    shop.run("newest")
    define(shop, "newest", "db.wrong_collection.insert_one({'n': 2})", mode="overwrite")
    assert "wrote no document" in shop.run("newest")["bronze.newest"].warnings[0]
    assert shop.rows("SELECT n FROM bronze.newest") == []
    assert shop.rows("SELECT n FROM bronze_all.newest") == [(1,)]


@docker
def test_a_scraper_is_held_to_its_memory(shop):
    define(shop, "greedy", "x = b'x' * 500_000_000", memory="96m")
    with pytest.raises(PilakeError, match="went over its 96m"):
        shop.run("greedy")


@docker
def test_a_stopped_run_ends_its_scraper_and_a_killed_one_is_ended_by_the_next(shop, pc):
    define(shop, "slow", "out.insert_one({'n': 0}); time.sleep(600)")
    for count, (stop, left) in enumerate([(signal.SIGTERM, 0), (signal.SIGKILL, 2)], 1):
        with subprocess.Popen(shop.command("run", "slow"), cwd=shop.root) as run:
            wait_for(lambda count=count: staged(shop, "slow") == count, "the scraper")
            run.send_signal(stop)
        assert len(guests(pc)) == left
    define(shop, "slow", "out.insert_one({'n': 1})")
    assert shop.run("slow")["bronze.slow"].rejected == 2
    assert shop.rows("SELECT n FROM bronze.slow") == [(1,)]
    assert not guests(pc)


@docker
def test_staging_can_be_synced_through_an_airbyte_server(shop, tmp_path, monkeypatch):
    connector = [sys.executable, "-c", MONGODB_CONNECTOR]
    with minio_server() as minio, airbyte_server(tmp_path, {"mongodb-v2": connector}) as server:
        for name, value in {**minio.new_lake(), "AIRFLOW_CONN_AIRBYTE": server.connection}.items():
            monkeypatch.setenv(name, value)
        define(shop, "synced", "out.insert_one({'name': 'café', 'data': 1})", server="airbyte")
        for _ in range(2):  # as commands, because the threads of this process's Delta client are on another network
            shop.cli("run", "synced", check=True)
        shown = shop.cli("sql", "SELECT name, data FROM bronze.synced", "--format", "csv", check=True).stdout
        assert shown.split()[1:] == ["café,1"] * 2
        assert [job["status"] for job in server.jobs.values()] == ["succeeded"] * 2
    assert staged(shop, "synced") == 0


@docker
def test_airbytes_container_is_on_the_stacks_network_only_during_a_sync(on_pc, pc):
    def networks():
        return set(pc.containers(f"name={AIRBYTE_CONTAINER}")[0]["NetworkSettings"]["Networks"])

    pc.docker("network", "create", "staging")
    pc.docker("run", "--detach", "--init", f"--name={AIRBYTE_CONTAINER}", IMAGE, "sleep", "600")
    with pytest.raises(TransientError), source._airbyte_on("staging"):
        during = networks()
        raise TransientError("The sync failed.")
    assert (during, networks()) == ({"bridge", "staging"}, {"bridge"})
    pc.docker("rm", "--force", AIRBYTE_CONTAINER)
    pc.docker("network", "rm", "staging")


@docker
def test_staging_keeps_its_documents_across_a_stop_and_a_change_of_password(shop):
    with staging(shop) as client:
        client.scraper_kept.kept.insert_one({"n": 1})
    shop.cli("stack", "down", "ingestion", check=True)
    (shop.workspace.local_dir / "stacks" / "secret").unlink()
    shop.cli("stack", "up", "ingestion", check=True)
    shop.machine = Stacks(shop.workspace).machine
    assert staged(shop, "kept") == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "exactly one of `image` and `build`"),
        ({"image": "x", "env": {"MONGODB_HOST": "mine"}}, "Pilake sets MONGODB_HOST"),
        ({"image": "x", "env": {"A": "${password}"}}, "add `connection`"),
        ({"image": "x", "start_server": True}, "needs `server`"),
        ({"image": "x", "mode": "incremental"}, "'append', 'overwrite' or 'replace'"),
    ],
)
def test_mistakes_in_a_scraper_are_named(keys, message):
    with pytest.raises(ValidationError, match=message):
        ScraperSource(source="scraper", **keys)
