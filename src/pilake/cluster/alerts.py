"""What the master tells people about itself: a filling disk, an old backup, and, by pings that stop, its own death."""

import logging
import shutil
import socket
import time
from collections.abc import Callable
from contextlib import closing
from email.message import EmailMessage
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pilake.cluster.client import fetch
from pilake.cluster.last_backup import BACKUP_FILE, LastBackup
from pilake.errors import PilakeError
from pilake.notices import post_webhook, send_mail
from pilake.settings import Setting, Settings
from pilake.units import format_size
from pilake.workspace import Workspace

LOOK_EVERY = 300  # seconds, which is also the time between pings
REMIND_EVERY = 86400
RETRY_AFTER = 3600
# `Master` checks these before it deploys, since a wrong value would fail unseen here.
SETTINGS: tuple[Setting[Any], ...] = (
    Settings.disk_notice_percent,
    Settings.disk_reserve,
    Settings.backup_max_age,
    Settings.master_ping_url,
)
log = logging.getLogger("pilake.alerts")


def recipients(settings: Settings) -> tuple[str, list[str]]:
    """The webhook's connection and the mail addresses."""
    return settings.notice_webhook or settings.wait_notice_webhook, settings.notice_email or settings.wait_notice_email


def notify(workspace: Workspace, subject: str, details: str, **fields: Any) -> bool:
    """Log a notice, and send it to whoever the settings name. Gives whether every way worked."""
    text = f"{subject}.\n{details}"
    log.warning("%s", text)
    message = EmailMessage()
    message.set_content(text)
    hook, addresses = recipients(workspace.settings)
    senders = []
    if hook:
        senders.append(lambda: post_webhook(workspace.connection(hook), text, **fields))
    if addresses:
        senders.append(lambda: send_mail(workspace.connection("smtp_default"), addresses, subject, message))
    sent = True
    for send in senders:
        try:
            send()
        except PilakeError as error:
            log.error("The notice could not be sent. %s", error)
            sent = False
    return sent


def filling(folder: Path, settings: Settings) -> str | None:
    """How full a disk is, if that calls for a notice. Twice the reserve leaves some time before loads are refused."""
    disk = shutil.disk_usage(folder)
    percent = 100 * disk.used / max(1, disk.used + disk.free)  # as `df` counts it, without the blocks kept for root
    if settings.disk_notice_percent and (
        percent >= settings.disk_notice_percent or disk.free < 2 * settings.disk_reserve
    ):
        return f"is {percent:.0f}% full, with {format_size(disk.free)} free"
    return None


class Alerts:
    """`workspace` is the master's shared folder. `disks` has a folder on each disk to watch, by what to call it."""

    def __init__(
        self, workspace: Workspace, disks: dict[str, Path], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._workspace, self._clock = workspace, clock
        # Two folders on one disk give one notice. In a container, only their size shows that they share it.
        names = {shutil.disk_usage(folder).total: name for name, folder in reversed(disks.items())}
        self._checks: dict[str, Callable[[], str | None]] = {
            f"{name} is filling up": partial(self._disk, disks[name]) for name in names.values()
        }
        self._checks["the master needs a backup"] = self._backup
        self._next_look = 0.0
        self._quiet_until: dict[str, float] = {}

    def attend(self) -> None:
        """Call this often. It looks every few minutes, and tells of each fault once a day while it lasts."""
        if self._clock() < self._next_look:
            return
        self._next_look = self._clock() + LOOK_EVERY
        self._ping()
        for fault, check in self._checks.items():
            if self._clock() >= self._quiet_until.get(fault, 0) and (details := check()):
                sent = notify(self._workspace, f"Pilake: {fault}", details)
                self._quiet_until[fault] = self._clock() + (REMIND_EVERY if sent else RETRY_AFTER)

    def _disk(self, folder: Path) -> str | None:
        state = filling(folder, self._workspace.settings)
        return state and f"It {state}. Run `pilake maintain` and `docker image prune` on the master."

    def _backup(self) -> str | None:
        path, limit = self._workspace.root / BACKUP_FILE, self._workspace.settings.backup_max_age
        if not path.exists():
            path.touch()  # With no backup, the time counts from now, also across restarts.
        if last := LastBackup.parse(path.read_bytes()):
            advice = "Run `pilake backup` on the master, and see why its schedule did not."
            return f"The last one is {last}. {advice}" if last.is_older_than(limit) else None
        if limit and time.time() - path.stat().st_mtime > limit.total_seconds():
            return "None has been taken. Run `pilake backup DIR` on the master, or set PILAKE_BACKUP_MAX_AGE=0."
        return None

    def _ping(self) -> None:
        """A master that runs but cannot work stays silent too, so that the outside service raises the alarm."""
        if not (url := self._workspace.settings.master_ping_url):
            return
        from pilake.webhook import Webhook

        try:
            if broken := _broken_part(self._workspace):
                log.warning("No ping was sent, because %s does not work.", broken)
                self._next_look = self._clock() + LOOK_EVERY / 5  # It may only be starting.
                return
            with closing(Webhook("The ping to PILAKE_MASTER_PING_URL", 15)) as client:
                client.send("GET", url)
        except PilakeError as error:
            log.warning("%s", error)


def _broken_part(workspace: Workspace) -> str | None:
    """Airflow's own report covers its database, its scheduler and its DAG processor."""
    settings = workspace.settings
    try:
        status, content = fetch(f"{settings.api_url}/api/v2/monitor/health", ca_file=settings.ca_file, timeout=15)
    except PilakeError:
        return "Airflow"
    if status != 200 or b"unhealthy" in content:
        return "Airflow"
    minio = workspace.setting("AWS_ENDPOINT_URL") if settings.lake_on_master else ""
    for name, url in {"Redis": settings.redis_url, "MinIO": minio}.items():
        try:
            if url:
                socket.create_connection((urlsplit(url).hostname, urlsplit(url).port or 0), 15).close()
        except OSError:
            return name
    return None
