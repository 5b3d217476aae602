import random
import shutil
from datetime import timedelta

import pytest

from pilake.errors import TransientError
from pilake.lake.report import Report
from pilake.pipeline.loading import load_plan
from pilake.privacy.policy import ConsentPolicy
from pilake.runner.context import Run
from pilake.runner.step import run_step
from pilake.upkeep.maintain import maintain
from tests.faults.disks import filled, small_disk
from tests.upkeep.helpers import contents, data_files, load, shop


@pytest.fixture
def disk(project):
    project.settings({"PILAKE_DISK_RESERVE": "4m"})
    with small_disk(project.root / "lake", 32) as folder:
        yield folder


def noise(megabytes):
    text = random.Random(1).randbytes(megabytes << 19).hex()
    return "id,total,noise\n" + "".join(f"{at},1,x{text[at : at + 1000]}\n" for at in range(0, len(text), 1000))


def test_a_load_is_refused_while_the_reserve_is_used_up_and_upkeep_still_runs(project, disk):
    shop(project)
    for number in range(4):
        load(project, number)
    before = contents(project)
    with filled(disk, leaving=2 << 20):
        with pytest.raises(TransientError, match=r"bronze\.orders was refused.* [12](\.\d)? MiB free.*pilake maintain"):
            load(project, 4)
        results = {done.table: done for done in maintain(project.workspace, timedelta(0))}
        assert results["silver.orders"].freed_bytes > 0
        assert "refused" in results["bronze.orders"].warnings[0]
        assert contents(project) == before
    assert project.run("shop")["bronze.orders"].written == 3


def test_a_load_that_would_fill_the_disk_is_refused_long_before_it_does(project, disk, monkeypatch):
    monkeypatch.setattr("pilake.lake.parquet.FILE_BYTES", 1 << 20)
    monkeypatch.setattr("pilake.lake.parquet.GROUP_BYTES", 1 << 20)
    shop(project, mode="overwrite")
    project.write("data/large.csv", noise(60))
    plan, report, used = load_plan(project.workspace), Report("bronze.orders"), []
    report.on_progress = lambda *_: used.append(shutil.disk_usage(disk).used)

    with pytest.raises(TransientError, match=r"needs about \d\d(\.\d)? MiB more"):
        run_step(
            Run(policy=ConsentPolicy(), workspace=project.workspace, plan=plan, id="1"),
            plan.step("bronze.orders"),
            report,
        )

    assert max(used) < 12 << 20
    assert data_files(project, "bronze.orders") == []
    project.write("data/large.csv", noise(12))
    assert project.run("shop")["bronze.orders"].written > 12_000


@pytest.mark.parametrize("leaving", [0, 12288, 20480])
def test_a_disk_that_fills_up_anyway_fails_the_load_for_a_retry_and_loses_nothing(project, disk, leaving):
    project.settings({"PILAKE_DISK_RESERVE": "0"})
    shop(project)
    load(project, 0)
    with filled(disk, leaving), pytest.raises(TransientError):
        load(project, 1)
    project.run("shop")
    assert [len(rows) for rows in contents(project).values()] == [6, 2, 6]
