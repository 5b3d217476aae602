"""When the last backup was taken. The lake has the record, and a master also has it on its own disk."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pilake.lake.layout import SUMMARIES

BACKUP_FILE = "backup.json"
BACKUP_KEY = f"{SUMMARIES}/{BACKUP_FILE}"


@dataclass(frozen=True)
class LastBackup:
    at: datetime
    folder: str

    @classmethod
    def parse(cls, record: bytes | None) -> "LastBackup | None":
        """A damaged record counts as none, and the next backup replaces it."""
        try:
            fields = json.loads(record or b"")
            return cls(datetime.fromisoformat(fields["at"]).astimezone(UTC), str(fields.get("folder", "")))
        except (ValueError, KeyError, TypeError):
            return None

    def record(self) -> bytes:
        return json.dumps({"at": self.at.isoformat(timespec="seconds"), "folder": self.folder}).encode()

    @property
    def age(self) -> timedelta:
        return max(datetime.now(UTC) - self.at, timedelta(0))

    def is_older_than(self, limit: timedelta) -> bool:
        """A limit of 0 means that no backup is too old."""
        return bool(limit) and self.age > limit

    def __str__(self) -> str:
        minutes = int(self.age.total_seconds() // 60)
        hours = minutes // 60
        age = f"{hours // 24} days" if hours >= 48 else f"{hours} h" if hours else f"{minutes} min"
        return f"{age} old, in {self.folder}"
