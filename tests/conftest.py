import os
from collections import defaultdict

import pytest
from hypothesis import HealthCheck, settings

from pilake.engines.spark.engine import SparkRunner
from pilake.jobs import process
from pilake.startup import start_lightly
from tests.support import servers
from tests.support.engines import Engine
from tests.support.project import Project
from tests.support.python_jobs import ON_PYTHON_IN_LONG, WarmPython
from tests.support.spark import ON_SAIL, ON_SPARK_IN_LONG, WarmSail, WarmSpark, spark_settings

start_lightly()
os.environ.update(DO_NOT_TRACK="1", AWS_EC2_METADATA_DISABLED="true")
for _name in [
    name for name in os.environ if name.startswith(("PILAKE_LAKE", "PILAKE_WORKSPACE", "AWS_ACCESS", "AWS_SECRET"))
]:
    del os.environ[_name]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SERVERS = {"minio", "postgres", "redis", "mongodb", "mariadb"}
# Tests with one of these marks share a costly fixture, so they go to one process.
GROUPS = ["cluster", "spark"]


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """Add the marks before `-m` selects by them, and put what it leaves in order."""
    for item in items:
        if SERVERS & set(item.fixturenames):
            item.add_marker(pytest.mark.server)
        if "cluster" in item.fixturenames:
            item.add_marker(pytest.mark.cluster)
        if "warm_spark" in item.fixturenames:
            item.add_marker(pytest.mark.spark)
        item.add_marker(pytest.mark.xdist_group(_group(item)))
    yield
    if hasattr(config, "workerinput"):
        groups = defaultdict(list)
        for item in items:
            groups[_group(item)].append(item)
        items[:] = [item for group in sorted(groups.values(), key=_turn) for item in group]


def _group(item):
    """One process runs all the tests of a group, and a process that comes free takes the next group."""
    return next(filter(item.get_closest_marker, GROUPS), item.module.__name__)


def _turn(group):
    """The longest groups go first, so that no process is left working alone at the end.

    The short Docker tests come after the slow tests, by when the cluster has built the images that they share.
    """
    marks = [{mark.name for mark in item.iter_markers()} for item in group]
    order = [{"cluster"}, {"docker", "long"}, {"spark"}, {"slow"}, {"docker"}, {"server"}]
    return [not any(wanted <= found for found in marks) for wanted in order]


def pytest_runtest_setup(item):
    """The cluster's tests take longest and run one after another, so the other processes leave them a whole core."""
    if hasattr(item.config, "workerinput") and not item.get_closest_marker("cluster"):
        os.nice(max(0, 3 - os.nice(0)))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "workspace")


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.server)])
def any_lake(request, project):
    """The project, once with its lake in a folder and once on MinIO."""
    if request.param == "s3":
        project.settings(request.getfixturevalue("minio").new_lake())
    return project


@pytest.fixture(scope="session")
def warm_spark(tmp_path_factory):
    spark = WarmSpark(tmp_path_factory.mktemp("spark"))
    yield spark
    spark.stop()


@pytest.fixture
def spark_project(project, warm_spark):
    """The project, with its Spark jobs sent to the shared session."""
    project.settings(spark_settings())
    project.options["spark"] = SparkRunner(submit=warm_spark.submit)
    return project


@pytest.fixture(scope="session")
def warm_sail(tmp_path_factory):
    sail = WarmSail(tmp_path_factory.mktemp("sail"))
    yield sail
    sail.stop()


@pytest.fixture
def sail_project(project, warm_sail):
    """The project, with its Spark jobs run in Sail."""
    project.settings({"PILAKE_SPARK_MASTER": "sail"})
    project.options["spark"] = SparkRunner(submit_to_sail=warm_sail.submit)
    return project


@pytest.fixture(params=[ON_SAIL, ON_SPARK_IN_LONG])
def job_project(request):
    """The project, once with its jobs in Sail and once in Spark."""
    return request.getfixturevalue(f"{request.param}_project")


@pytest.fixture(scope="session")
def warm_python():
    python = WarmPython()
    yield python
    python.stop()


@pytest.fixture
def python_project(project, warm_python, monkeypatch):
    """The project, with its Python jobs and sources forked from a process that has imported pandas."""
    monkeypatch.setattr(process, "launch", warm_python.launch)
    return project


@pytest.fixture(params=["duckdb", ON_SAIL, ON_PYTHON_IN_LONG, ON_SPARK_IN_LONG])
def engine(request, project):
    if request.param != "duckdb":
        request.getfixturevalue(f"{request.param}_project")
    return Engine(request.param, project)


@pytest.fixture(scope="session")
def minio():
    with servers.minio_server() as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    with servers.redis_server() as server:
        yield server


@pytest.fixture(scope="session")
def mongodb():
    with servers.mongodb_server() as server:
        yield server
