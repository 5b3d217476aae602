"""The way to make room that docs/upkeep.md gives, on a disk with not one block free."""

import random
import re
import shlex
import shutil
from contextlib import contextmanager
from datetime import timedelta

import pytest

import pilake
from pilake.lake.management import restore_table
from pilake.upkeep.full_disk import make_room
from tests.faults.disks import filled, small_disk
from tests.support import servers
from tests.support.project import Project
from tests.support.tools import ROOT, wait_for
from tests.upkeep.helpers import age, contents, load, shop

SECTION = (ROOT / "docs/upkeep.md").read_text().partition("### A full disk")[2]
MAKE_ROOM = shlex.split(re.search(r"(?m)^pilake (.*)$", SECTION)[1], comments=True)
NOISE = """
bronze:
  noise: {source: file, path: data/noise.txt, format: csv}
silver:
  noise: {sql: SELECT * FROM bronze.noise}
"""
DIGEST = "SELECT count(*) AS n, min(noise) AS least FROM silver.noise"


def load_noise(project, seed):
    """Each run replaces about 1 MiB in each of two tables."""
    text = random.Random(seed).randbytes(1 << 20).hex()
    project.pipeline("noise", NOISE)
    project.write("data/noise.txt", "noise\n" + "".join(f"x{text[at : at + 999]}\n" for at in range(0, len(text), 999)))
    project.run("noise")
    return project.rows(DIGEST)


@pytest.fixture
def on_disk(tmp_path):
    """The whole workspace is on the small disk, so there is no room for scratch space either."""
    with small_disk(tmp_path / "disk", 64) as disk:
        project = Project(disk / "workspace")
        project.disk = disk
        project.settings({"PILAKE_DISK_RESERVE": "2m"})
        yield project


def test_the_documented_command_makes_room_and_loses_no_row(on_disk):
    shop(on_disk)
    for seed in range(3):
        load(on_disk, seed)
        digest = load_noise(on_disk, seed)
    before = contents(on_disk)
    shutil.rmtree(on_disk.workspace.local_dir)
    with filled(on_disk.disk):
        for refused, advice in ((["maintain", "--dry-run"], "disk .* is full"), (["maintain"], "still full")):
            done = on_disk.cli(*refused)
            assert done.returncode == 1 and re.fullmatch(f"Error: .*{advice}.*--retention 0 --yes.*\n", done.stderr)
        done = on_disk.cli(*MAKE_ROOM)
        assert done.returncode == 0 and "to make room" in done.stdout, done.stderr
        assert shutil.disk_usage(on_disk.disk).free > 3 << 20
        assert (contents(on_disk), on_disk.rows(DIGEST)) == (before, digest)
        assert load(on_disk, 3)["bronze.orders"].written == 3


def test_versions_within_the_retention_stay_readable_even_with_a_restored_file(on_disk):
    first = load_noise(on_disk, 0)
    load_noise(on_disk, 1)
    restored = restore_table(on_disk.lake, "silver.noise", 0).version
    age(on_disk, days=10)
    last = load_noise(on_disk, 2)
    with filled(on_disk.disk):
        assert make_room(on_disk.workspace, timedelta(days=7), []).removed_files >= 1
        earlier = pilake.open(on_disk.root).table("silver.noise", version=restored).to_arrow()
        assert min(earlier["noise"].to_pylist()) == first[0][1]
        assert on_disk.rows(DIGEST) == last


def test_a_disk_with_room_is_left_to_upkeep(project):
    shop(project)
    load(project, 0)
    load(project, 1)
    assert make_room(project.workspace, timedelta(0), []) is None


@pytest.mark.server
@pytest.mark.long
def test_the_documented_command_makes_room_on_a_minio_that_refuses_every_write(project, tmp_path, monkeypatch):
    with small_disk(tmp_path / "disk", 128) as disk:
        monkeypatch.setattr(servers, "server_folder", contextmanager(lambda: (yield disk)))
        with servers.minio_server() as minio:
            project.settings(minio.new_lake())
            digest = [load_noise(project, seed) for seed in range(4)][-1]
            with filled(disk):
                wait_for(lambda: "still full" in project.cli("maintain").stderr, "MinIO to see that it is full")
                done = project.cli(*MAKE_ROOM)
                assert done.returncode == 0 and "to make room" in done.stdout, done.stderr
                assert project.rows(DIGEST) == digest
