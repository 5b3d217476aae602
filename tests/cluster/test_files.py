"""What the shipped Compose files and images promise, read from the files themselves."""

import configparser
import io
import re
import tarfile

import pytest
import yaml

from pilake.cluster import images
from tests.support.tools import ROOT


def services(role):
    return yaml.safe_load((ROOT / f"docker-compose.{role}.yml").read_text())["services"]


@pytest.mark.parametrize("role", ["master", "worker"])
def test_every_long_running_service_is_limited_checked_and_restarted(role):
    lasting = {name: service for name, service in services(role).items() if name != "bucket"}
    assert len(lasting) >= 3
    for name, service in lasting.items():
        assert service["mem_limit"] and service["healthcheck"]["test"], name
        assert service["restart"] == "unless-stopped", name
        assert service["logging"]["options"]["max-size"], name
        assert re.search(r":\d+\.\d+|VERSION|WORKER_IMAGE", service["image"]), name


def test_the_masters_limits_fit_a_1_gb_board_with_no_swap():
    master = services("master").values()
    defaults = [re.fullmatch(r"\$\{\w+:-(\d+)m\}", service["mem_limit"])[1] for service in master]
    assert sum(map(int, defaults)) <= 768
    assert all(service["memswap_limit"] == service["mem_limit"] for service in master)


def test_the_master_pulls_only_debian_and_never_minio_from_a_registry():
    for name in ("Dockerfile", "services.Dockerfile"):
        bases = set(re.findall(r"(?m)^FROM (\S+)", (ROOT / "docker" / name).read_text()))
        assert bases <= {"debian:bookworm-slim", "airflow"}
    assert all("pilake-" in service["image"] for service in services("master").values())
    assert "PILAKE_MASTER_MINIO_IMAGE" in services("master")["minio"]["image"]


def test_the_masters_image_has_no_data_library_and_no_secret(tmp_path):
    with tarfile.open(fileobj=io.BytesIO(images.context(ROOT))) as tar:
        master, worker = (tar.extractfile(f"requirements-{role}.txt").read().decode() for role in ("master", "worker"))
        assert not [name for name in tar.getnames() if ".env" in name or "_template" in name]
    for library in ("pyarrow", "duckdb", "deltalake"):
        assert library in worker and library not in master
    assert "providers-celery" in master and "amazon" not in master + worker and "pytest" not in worker


def test_a_long_task_is_not_delivered_twice():
    config = configparser.ConfigParser()
    config.read(ROOT / "docker" / "airflow.cfg")
    assert config.getint("celery_broker_transport_options", "visibility_timeout") >= 365 * 86400
