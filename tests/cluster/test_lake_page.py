"""The workers and the backup on the Lake page, with the real gateway."""

import json
import time
from datetime import UTC, datetime, timedelta

import pilake
from pilake.lake.workers import leave_worker_summary
from pilake.serving.page import LakePage
from tests.serving.helpers import shown
from tests.support.tools import free_port


def test_each_worker_has_its_state_and_its_flower_until_it_is_forgotten(project, gateway, monkeypatch):
    report = {"version": pilake.__version__, "slots": 2, "mac": "", "running": 1, "idle": 0, "flower_port": 5555}
    pcs = {"desk": {"bind": "0.0.0.0"}, "attic": {"leaving": True}, "lab": {"taking": False}}
    for name, own in pcs.items():
        heard = {**report, "id": name, "time": time.time(), "taking": True, "bind": "127.0.0.1", **own}
        gateway.roster.hear(name, heard, "192.0.2.7")
        if name != "lab":  # It has had no task yet.
            workspace = project.workspace
            workspace.dotenv["PILAKE_WORKER"] = name
            leave_worker_summary(workspace, {f"stack_of_{name}": 1 << 30}, 2 << 30)
    gateway.roster.set_drained("lab", True)
    for name, value in gateway.settings.items():
        monkeypatch.setenv(name, value)

    text = shown(project)
    assert "attic off Worker" in text and "desk up Worker" in text and "lab drained Worker" in text
    assert "stack_of_desk" in text and "stack_of_attic" not in text and text.count("opens only on that PC") == 2
    assert 'href="http://192.0.2.7:5555"' in LakePage(project.workspace).html()[1]
    gateway.roster.forget("attic")
    assert "attic" not in shown(project)
    monkeypatch.setenv("PILAKE_GATEWAY_URL", f"http://127.0.0.1:{free_port()}")
    assert "Which workers are on is not known" in shown(project) and "desk Worker" in shown(project)


def test_the_backups_age_is_shown_and_marked_once_it_is_old(project):
    def backup():
        return LakePage(project.workspace).html()[1].partition('id="backup"')[2].partition("</dl>")[0]

    assert "none yet" in backup()
    for hours, age, old in ((3, "3 h ago", False), (80, "3 days ago", True)):
        record = {"at": (datetime.now(UTC) - timedelta(hours=hours)).isoformat()}
        project.lake.store.put("_summaries/backup.json", json.dumps(record).encode())
        assert age in backup() and ("warned" in backup()) == old
