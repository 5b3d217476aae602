"""Who may call the master: how a PC gets its own keys, and how it loses them."""

import hmac
import json
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

from pilake.cluster import invitations
from pilake.cluster.accounts import Accounts
from pilake.cluster.members import Kind, Member, Members, derived
from pilake.cluster.roster import Roster
from pilake.errors import ConfigError
from pilake.settings import Settings

SETTINGS_FILE = "worker-settings.json"
NAME = r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?"
# What a laptop must share with the cluster to use its lake. Its other settings stay its own.
_FOR_LAPTOPS = re.compile(
    r"AWS_.*|PILAKE_(LAKE|LAKE_ON_MASTER|PRIVACY_KEY|RETENTION|DISK_RESERVE|PREVIEW.*|READER_.*|API_URL|GATEWAY_URL)"
)


@dataclass(frozen=True)
class Caller:
    """`shared` is a worker of an older release, which has the key that all workers then had."""

    role: Literal["master", "worker", "laptop", "shared", "invited"]
    name: str = ""
    kind: Kind = "worker"  # what it may join as


class Access:
    """`settings` are those of the master's Airflow."""

    def __init__(self, shared: Path, key: str, roster: Roster, settings: Mapping[str, str]) -> None:
        typed = Settings(settings)
        self._shared, self._key, self._roster = shared, key, roster
        self._access_key, self.shared_key = typed.master_access_key or key, typed.master_shared_key
        self.members, self.accounts = Members(shared, self._access_key), Accounts(settings)
        self._changing = threading.Lock()
        self._listing = threading.Lock()  # Heartbeats take only this one, so they never wait for MinIO.

    def with_key(self, key: str) -> Caller | None:
        given = key.encode(errors="replace")
        if hmac.compare_digest(given, self._key.encode()):
            return Caller("master")
        if self.shared_key and hmac.compare_digest(given, self.shared_key.encode()):
            return Caller("shared")
        member = self.members.holder(key, "gateway")
        return Caller(member.kind, member.name, member.kind) if member else None

    def with_invitation(self, code: str) -> Caller | None:
        for kind in get_args(Kind):
            if invitations.is_valid(self.members.invitation_key(self._key, kind), code):
                return Caller("invited", kind=kind)
        return None

    @contextmanager
    def speaking_as(self, caller: Caller, name: str) -> Iterator[None]:
        """For a heartbeat. One that is under way while its worker is forgotten must not put it back on the list."""
        with self._listing:
            if caller.role == "worker" and (caller.name != name or not self.members.named(name)):
                raise ConfigError(f"This PC's key is not that of the worker '{name}'.", "Run the join command again.")
            yield

    def enrol(self, caller: Caller, asked: Mapping[str, Any]) -> dict[str, str]:
        """Give a PC its settings. It keeps its keys if it shows the one that it has, and otherwise gets new ones."""
        name, kind = asked["name"], caller.kind
        if not re.fullmatch(NAME, name) or name == "default":
            raise ValueError("not a name")
        if asked["kind"] != kind:
            option = " --laptop" * (asked["kind"] == "laptop")
            raise ConfigError(f"This invitation is for a {kind}.", f"Run `pilake master invite{option}`.")
        with self._changing:
            own = self.members.named(caller.name) or self.members.holder(asked.get("key", ""), "gateway")
            own = own if own and own.kind == kind else None
            if caller.name and not (own and own.name == caller.name):
                raise ConfigError(f"The access of {caller.name} has just ended.")
            replaced = self._holder_to_replace(name, kind, asked["id"], own)
            if replaced and caller.role == "worker":
                raise ConfigError(f"Another PC is the worker '{name}'.", "Choose another name, or forget that one.")
            if replaced:
                self.accounts.remove(self.members.keys(replaced))
            member = replace(own, name=name) if own else Member(name=name, kind=kind)
            self.accounts.add(self.members.keys(member), kind)
            self.members.put(member)
            if own and own.name != name:
                self._roster.forget(own.name)
            if kind == "worker":
                self._roster.expect(name, asked["id"])
        return self._settings_of(member)

    def forget(self, caller: Caller, name: str) -> dict[str, Any]:
        """The member stays listed until every service has dropped it, so a call that fails can be repeated."""
        with self._changing:
            member, listed = self.members.named(name), self._roster.find(name)
            if not (member or listed):
                raise ConfigError(f"There is no worker or laptop '{name}'.", "`pilake worker ls` lists them.")
            if caller.role == "worker" and caller.name != name:
                raise ConfigError("A worker can forget only itself.", "Run this on the master or on a laptop.")
            if listed and self.shared_key and caller.role != "master":
                raise ConfigError(
                    f"{name} may still hold the keys that all workers shared before the master's upgrade.",
                    "Run this on the master, which then replaces those too.",
                )
            if member:
                self.accounts.remove(self.members.keys(member))
            if listed:
                self.accounts.forget_stacks(name)
            with self._listing:
                self.members.remove(name)
                self._roster.forget(name)
        return {"kind": "worker" if listed else "laptop", "shared": bool(listed and self.shared_key)}

    def sync_accounts(self) -> None:
        """Make MinIO and Redis know exactly the members, as after a recovery or a change of the master's secrets."""
        with self._changing:
            members = self.members.all()
            for member in members:
                self.accounts.add(self.members.keys(member), member.kind)
            self.accounts.remove_others(map(self.members.keys, members))

    def _holder_to_replace(self, name: str, kind: Kind, pc: str, own: Member | None) -> Member | None:
        """A new PC may take the name of a worker that is off, whose keys then end."""
        holder, listed = self.members.named(name), self._roster.find(name)
        if own and holder == own:
            return None
        if (holder or listed) and "laptop" in (kind, holder and holder.kind):
            raise ConfigError(
                f"The name '{name}' is taken.", f"Add --name OTHER, or run `pilake worker forget {name}` on the master."
            )
        if listed and listed.online and listed.id != pc:
            raise ConfigError(f"Another PC, at {listed.address}, is the worker '{name}'.", "Add --name OTHER.")
        return holder

    def _settings_of(self, member: Member) -> dict[str, str]:
        keys, common = self.members.keys(member), json.loads((self._shared / SETTINGS_FILE).read_bytes())
        own = {"PILAKE_CLUSTER_KEY": keys.gateway}
        if self.accounts.minio:
            own |= {"AWS_ACCESS_KEY_ID": keys.user, "AWS_SECRET_ACCESS_KEY": keys.s3}
        if member.kind == "laptop":
            return {name: value for name, value in common.items() if _FOR_LAPTOPS.fullmatch(name)} | own
        redis = urlsplit(Settings(common).redis_url)
        return {
            **common,
            **own,
            "PILAKE_REDIS_URL": redis._replace(netloc=f"{keys.user}:{keys.redis}@{redis.netloc}").geturl(),
            "PILAKE_TASKS_KEY": keys.tasks,
            "PILAKE_POOL_KEY": derived(self._access_key, "pool"),
        }
