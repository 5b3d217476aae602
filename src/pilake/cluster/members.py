"""The workers and laptops that have access to a cluster, and the keys that each of them holds.

Every key is made from the master's access key and a random salt for the member. So the file of members holds no secret
and can go into a backup, and a member's keys are gone for good once its salt is.
"""

import hmac
import json
import secrets
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from pilake.lake.minio_users import PC_PREFIX
from pilake.private_files import write_private
from pilake.stored import from_stored

FILE = "members.json"
Kind = Literal["worker", "laptop"]


@dataclass(frozen=True, kw_only=True)
class Member:
    name: str
    kind: Kind
    salt: str = field(default_factory=lambda: secrets.token_hex(16))


@dataclass(frozen=True, kw_only=True, repr=False)
class Keys:
    user: str  # in MinIO and in Redis
    s3: str
    redis: str
    gateway: str
    tasks: str


def derived(access_key: str, purpose: str) -> str:
    return hmac.new(access_key.encode(), purpose.encode(), "sha256").hexdigest()[:40]


class Members:
    """The file is read at each use, because the gateway, Airflow's API server and the master's commands all need it."""

    def __init__(self, shared: Path, access_key: str) -> None:
        self._path, self._access_key = shared / FILE, access_key

    def all(self) -> list[Member]:
        return self._read()[0]

    def named(self, name: str) -> Member | None:
        return next((member for member in self.all() if member.name == name), None)

    def keys(self, member: Member) -> Keys:
        made = {use: self._key(member, use) for use in ("s3", "redis", "gateway", "tasks")}
        return Keys(user=PC_PREFIX + self._key(member, "user")[:12], **made)

    def holder(self, key: str, use: Literal["gateway", "tasks"]) -> Member | None:
        given = key.encode(errors="replace")
        return next((one for one in self.all() if hmac.compare_digest(given, self._key(one, use).encode())), None)

    def invitation_key(self, cluster_key: str, kind: Kind) -> str:
        """What signs invitations. It changes whenever a member is removed, since that PC may have kept one."""
        return derived(cluster_key, f"invitation {kind} {self._read()[1]}")

    def put(self, member: Member) -> None:
        """Add a member, in place of any with its name or its salt."""
        members, series = self._read()
        self._write([*(one for one in members if one.name != member.name and one.salt != member.salt), member], series)

    def remove(self, name: str) -> None:
        self._write([member for member in self.all() if member.name != name], secrets.token_hex(8))

    def _key(self, member: Member, use: str) -> str:
        return derived(self._access_key, f"{use} {member.salt}")

    def _read(self) -> tuple[list[Member], str]:
        if not self._path.exists():
            return [], ""
        stored = json.loads(self._path.read_bytes())
        return [from_stored(Member, fields) for fields in stored["members"]], stored["invitations"]

    def _write(self, members: list[Member], series: str) -> None:
        write_private(self._path, json.dumps({"members": list(map(asdict, members)), "invitations": series}))
