"""The logins of the master's Airflow, beside `admin`. Only a hash of each password is kept."""

import hashlib
import hmac
import json
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from pilake.errors import ConfigError
from pilake.private_files import write_private
from pilake.stored import from_stored

USERS_FILE = "users.json"
ROLES = {"viewer": "VIEWER", "operator": "OP", "admin": "ADMIN"}  # and Airflow's name for each
CONFIGURED = "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS"
SHORTEST_PASSWORD, LONGEST_PASSWORD = 10, 200


@dataclass(frozen=True, kw_only=True)
class User:
    role: str
    salt: str  # It is new with each password, so it also tells a session of this login from one of an earlier login.
    digest: str
    rounds: int = 200_000  # PBKDF2 takes no memory, unlike scrypt, and Airflow's container has none to spare.

    def has_password(self, password: str) -> bool:
        return hmac.compare_digest(self.digest, _digest(password, self.salt, self.rounds))


class Users:
    """`shared` is the folder that Airflow's container has too, so a change counts at once."""

    def __init__(self, shared: Path) -> None:
        self._path = shared / USERS_FILE

    def all(self) -> dict[str, User]:
        try:
            return {name: from_stored(User, fields) for name, fields in json.loads(self._path.read_bytes()).items()}
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError, AttributeError):
            raise ConfigError(f"{self._path} is damaged.", "Remove it, and add the users again.") from None

    def add(self, name: str, role: str, password: str) -> None:
        """A user of that name is replaced, and their sessions end."""
        checked_name(name)
        if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
            raise ConfigError(f"A password has {SHORTEST_PASSWORD} to {LONGEST_PASSWORD} characters.")
        salt = secrets.token_hex(16)
        with self._changing() as users:
            users[name] = User(role=role, salt=salt, digest=_digest(password, salt, User.rounds))

    def remove(self, name: str) -> None:
        checked_name(name)
        with self._changing() as users:
            if not users.pop(name, None):
                raise ConfigError(f"There is no user '{name}'.", "`pilake master user ls` lists them.")

    @contextmanager
    def _changing(self) -> Iterator[dict[str, User]]:
        from filelock import FileLock  # Airflow only reads.

        if not self._path.parent.is_dir():
            raise ConfigError(f"The data folder {self._path.parents[1]} is missing.", "Mount its disk.")
        with FileLock(f"{self._path}.lock"):
            users = self.all()
            yield users
            write_private(self._path, json.dumps({name: asdict(user) for name, user in sorted(users.items())}))


def checked_name(name: str) -> str:
    if name == "admin":
        raise ConfigError(
            "The user 'admin' is the master's own, and is always there.",
            "To change its password, set PILAKE_MASTER_ADMIN_PASSWORD in .env and run `pilake master up`.",
        )
    if not re.fullmatch(r"[a-z0-9][a-z0-9._@-]{0,63}", name):
        raise ConfigError("A user's name has up to 64 lower-case letters, digits and the signs . _ @ -")
    return name


def configured_roles(variables: Mapping[str, str]) -> dict[str, str]:
    """The users in Airflow's own setting, which is `admin` alone unless `.env` lists others."""
    entries = [entry.strip().split(":") for entry in (variables.get(CONFIGURED) or "admin:admin").split(",")]
    return {name: "".join(rest[:1]).lower() for name, *rest in entries if name}


def configured_passwords(variables: Mapping[str, str], admin_password: str) -> dict[str, str]:
    """For a user with none, Airflow would make a new password at each start and print it. These follow from admin's."""
    derived = {
        name: hmac.new(admin_password.encode(), name.encode(), "sha256").hexdigest()[:20]
        for name in configured_roles(variables)
    }
    return derived | {"admin": admin_password}


def _digest(password: str, salt: str, rounds: int) -> str:
    return hashlib.pbkdf2_hmac("sha256", password.encode(errors="replace"), salt.encode(), rounds).hex()
