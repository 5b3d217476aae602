"""Notices and pings, sent to a server on loopback. A real master sends some in test_users.py."""

import os
import socket
import time
from datetime import UTC, datetime, timedelta

import pytest

from pilake.cluster.alerts import Alerts
from pilake.cluster.last_backup import BACKUP_FILE, BACKUP_KEY, LastBackup
from tests.cluster.listener import listener, serving
from tests.faults.disks import filled, small_disk
from tests.upkeep.helpers import load, shop

HOUR, DAY = 3600, 86400


@pytest.fixture
def outside(project):
    with serving(listener("127.0.0.1")) as server:
        project.settings({"PILAKE_NOTICE_WEBHOOK": "chat", "AIRFLOW_CONN_CHAT": f"{server.url}/hook"})
        yield server


def watching(project, **disks):
    """A function that lets the master look at a time, given in seconds."""
    now = [0]
    alerts = Alerts(project.workspace, disks, lambda: now[0])

    def look(at):
        now[0] = at
        alerts.attend()

    return look


def backed_up(project, hours_ago):
    project.write(BACKUP_FILE, LastBackup(datetime.now(UTC) - timedelta(hours=hours_ago), "/mnt/usb/b").record())


def test_a_filling_disk_is_told_of_once_a_day_until_it_has_room(project, outside, tmp_path):
    project.settings({"PILAKE_DISK_RESERVE": "0"})
    with small_disk(tmp_path / "disk", 32) as disk:
        look, counts = watching(project, usb=disk, again=disk), []
        look(0)
        with filled(disk, leaving=2 << 20):
            for at in (HOUR, 2 * HOUR, HOUR + DAY):
                look(at)
                counts.append(len(outside.notices))
        look(3 * DAY)
    assert counts == [1, 1, 2] and len(outside.notices) == 2
    assert outside.notices[0].startswith("Pilake: usb is filling up.\nIt is 9") and "maintain" in outside.notices[0]


def test_a_disk_that_nears_the_reserve_is_told_of_however_small_its_share_is(project, outside, tmp_path):
    project.settings({"PILAKE_DISK_RESERVE": "20m"})
    with small_disk(tmp_path / "disk", 32) as disk:
        watching(project, usb=disk)(0)
    assert len(outside.notices) == 1


@pytest.mark.parametrize(
    ("hours", "limit", "told"), [(47, "", False), (73, "", True), (73, "7d", False), (999, "0", False)]
)
def test_an_old_backup_is_told_of(project, outside, hours, limit, told):
    project.settings({"PILAKE_BACKUP_MAX_AGE": limit})
    backed_up(project, hours)
    watching(project)(0)
    assert ["3 days old, in /mnt/usb/b" in notice for notice in outside.notices] == [True] * told


def test_a_master_with_no_backup_is_given_time_that_a_restart_does_not_renew(project, outside):
    watching(project)(0)
    assert outside.notices == []
    os.utime(project.root / BACKUP_FILE, (time.time() - 3 * DAY,) * 2)
    watching(project)(0)
    assert "None has been taken" in outside.notices[0]


def test_a_notice_that_was_refused_is_sent_again_after_an_hour(project, outside):
    backed_up(project, 100)
    look, counts = watching(project), []
    for at, outside.status in ((0, 500), (600, 200), (HOUR, 200), (2 * HOUR, 200)):
        look(at)
        counts.append(len(outside.notices))
    assert counts == [1, 1, 2, 2]


def test_pings_go_out_only_while_the_master_works_and_their_address_is_never_logged(project, outside, caplog):
    with socket.create_server(("127.0.0.1", 0)) as redis:
        project.settings(
            {"PILAKE_API_URL": outside.url, "PILAKE_REDIS_URL": f"redis://127.0.0.1:{redis.getsockname()[1]}"}
        )
        project.settings({"PILAKE_MASTER_PING_URL": f"{outside.url}/ping/s3cret?status=up"})
        look, counts = watching(project), []
        for at, outside.health, outside.status in (
            (0, "healthy", 200),
            (299, "healthy", 200),
            (300, "unhealthy", 200),
            (360, "healthy", 404),
        ):
            look(at)
            counts.append(len(outside.pings))
    look(HOUR)
    assert counts == [1, 1, 1, 2] and outside.pings == ["/ping/s3cret?status=up"] * 2
    assert "Redis does not work" in caplog.text and "failed: 404" in caplog.text and "s3cret" not in caplog.text


def test_doctor_shows_the_age_of_the_backup_and_fails_on_an_old_one(project, tmp_path):
    load(shop(project), 0)
    project.cli("backup", tmp_path / "usb", check=True)
    assert f"ok    backup: 0 min old, in {tmp_path / 'usb'}" in project.cli("doctor").stdout.replace("1 min", "0 min")
    project.lake.store.put(BACKUP_KEY, LastBackup(datetime.now(UTC) - timedelta(hours=50), "usb").record())
    done = project.cli("doctor")
    assert done.returncode == 1 and "FAIL  backup: The last one is 2 days old" in done.stdout
