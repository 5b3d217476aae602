"""The master's settings in `.env`, and the share of them that each part of the cluster gets."""

import base64
import os
import re
import secrets
import socket
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import pilake
from pilake.cluster import images
from pilake.errors import ConfigError
from pilake.private_files import is_root, write_private
from pilake.settings import Settings, environment
from pilake.workspace import Workspace

FOLDERS = ("airflow", "minio", "postgres", "redis", "tls")
UNPRIVILEGED = 50000  # the services' user where root sets the master up
# These describe one machine, so they are not passed on.
_LOCAL = re.compile(r"PILAKE_(MASTER_.*|LOCAL_DIR|WORKSPACE|SPARK_JARS|S3_CA_FILE|WORKER|WORKER_ADDRESS|REDIS_URL)")


def _secret() -> str:
    return secrets.token_hex(24)


def _password() -> str:
    return secrets.token_hex(10)


SECRETS: dict[str, Callable[[], str]] = {
    "PILAKE_MASTER_ADMIN_PASSWORD": _password,
    "PILAKE_MASTER_API_SECRET": _secret,
    "PILAKE_MASTER_FERNET_KEY": lambda: base64.urlsafe_b64encode(os.urandom(32)).decode(),
    "PILAKE_MASTER_JWT_SECRET": lambda: secrets.token_hex(32),
    "PILAKE_MASTER_MINIO_USER": _password,
    "PILAKE_MASTER_MINIO_PASSWORD": lambda: secrets.token_hex(20),
    "PILAKE_MASTER_REDIS_PASSWORD": _secret,
    "PILAKE_MASTER_ACCESS_KEY": _secret,
    "PILAKE_CLUSTER_KEY": _secret,
    "PILAKE_PRIVACY_KEY": lambda: secrets.token_hex(32),
}
LAKE_KEYS: dict[str, Callable[[], str]] = {
    "AWS_ACCESS_KEY_ID": _password,
    "AWS_SECRET_ACCESS_KEY": lambda: secrets.token_hex(20),
}
# No service takes these as a login. A new one would lock the master out of stored data, or every PC out of the master.
LASTING = {"PILAKE_MASTER_FERNET_KEY", "PILAKE_MASTER_ACCESS_KEY", "PILAKE_PRIVACY_KEY"}


class MasterSettings:
    """What `pilake master init` wrote. Only `.env` counts, so that a stray variable cannot move the cluster."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.values = Workspace(root).dotenv
        self.typed = Settings(self.values)
        if not is_master(root):
            raise ConfigError(f"{root} is not set up as a master.", "Run `pilake master init`.")
        self.address = self.typed.master_address
        self.data = root / self.typed.master_data
        self.shared = self.data / "airflow"  # the Airflow container's /var/lib/pilake
        self.tls = self.typed.master_tls
        self.has_minio = "minio" in self.values.get("COMPOSE_PROFILES", "").split(",")
        self.ca_file = str(self.data / "tls" / "ca.crt") if self.tls else ""

    def url(self, service: str) -> str:
        port = getattr(self.typed, f"master_{service.lower()}_port")
        return f"http{'s' * self.tls}://{self.address}:{port}"

    def certificates(self) -> dict[str, Path]:
        """The authorities that the images trust, by their file name there."""
        files = {"master.crt": self.ca_file, "s3.crt": self.typed.s3_ca_file}
        return {name: self.root / path for name, path in files.items() if path}

    def for_workers(self) -> dict[str, str]:
        """What all workers have in common. The gateway adds each one's own keys. Connections stay here."""
        withheld = {"PILAKE_CLUSTER_KEY", "PILAKE_FLOWER_PASSWORD", *(LAKE_KEYS if self.has_minio else ())}
        if not self.typed.portainer_url:  # Each PC makes the password of its own Portainer.
            withheld.add("PILAKE_PORTAINER_PASSWORD")
        passed = {
            "PILAKE_SPARK_MASTER": "stack",
            **{
                name: value
                for name, value in self.values.items()
                if name.startswith(("PILAKE_", "AWS_")) and not _LOCAL.fullmatch(name) and name not in withheld
            },
            "PILAKE_API_URL": self.url("UI"),
            "PILAKE_GATEWAY_URL": self.url("GATEWAY"),
            "PILAKE_REDIS_URL": f"redis://{self.address}:{self.typed.master_redis_port}/0",
        }
        if self.has_minio:
            passed["PILAKE_LAKE_ON_MASTER"] = "1"
        for name, setting in (("master.crt", "PILAKE_CA_FILE"), ("s3.crt", "PILAKE_S3_CA_FILE")):
            if name in self.certificates():
                passed[setting] = f"{images.HOME}/certificates/{name}"
        return passed

    def for_airflow(self) -> dict[str, str]:
        """With what the gateway needs to make and end the keys of PCs."""
        gateway = re.compile(r"AIRFLOW_.*|PILAKE_MASTER_(PING_URL|ACCESS_KEY|SHARED_KEY|MINIO_USER|MINIO_PASSWORD)")
        return {name: value for name, value in self.values.items() if gateway.fullmatch(name)} | self._with_own_keys()

    def for_this_machine(self) -> dict[str, str]:
        """The workers' settings with the master's own keys, and with paths that hold outside a container."""
        authorities = {name: str(path) for name, path in self.certificates().items()}
        paths = {"PILAKE_CA_FILE": self.ca_file, "PILAKE_S3_CA_FILE": authorities.get("s3.crt", "")}
        return self._with_own_keys() | paths

    def _with_own_keys(self) -> dict[str, str]:
        password = self.typed.required(Settings.master_redis_password)
        return {
            **self.for_workers(),
            **{name: self.values.get(name, "") for name in ("PILAKE_CLUSTER_KEY", *LAKE_KEYS)},
            "PILAKE_REDIS_URL": f"redis://:{password}@{self.address}:{self.typed.master_redis_port}/0",
        }


def is_master(root: Path) -> bool:
    return "PILAKE_MASTER_ADDRESS" in Workspace(root).dotenv


def cluster_settings() -> dict[str, str]:
    """How to reach the cluster from here: inside a worker, in the master's workspace, or in a connected one."""
    if environment.gateway_url:
        return dict(os.environ)
    try:
        workspace = Workspace.find()
        if workspace.settings.laptop:
            return {**workspace.dotenv, **os.environ}
        return MasterSettings(workspace.root).for_this_machine()
    except ConfigError:
        raise ConfigError(
            "This is neither the master's workspace nor a worker, and it is not connected to a master.",
            "On a worker's PC, put `docker exec pilake-worker` before the command. On a laptop, run `pilake connect`.",
        ) from None


def initialize(root: Path, *, address: str, data: Path | None, tls: bool | None, own_s3: bool) -> MasterSettings:
    """Write what `.env` lacks and what the options change. Secrets that are there stay."""
    set_shared_key_aside(root)
    old = Workspace(root).dotenv
    earlier, first = Settings(old), not is_master(root)
    if earlier.laptop:
        raise ConfigError("This workspace is connected to another master.", "Run `pilake disconnect` first.")
    has_minio = not own_s3 and (first or "minio" in old.get("COMPOSE_PROFILES", ""))
    _check_lake(old, has_minio=has_minio, first=first)
    folder = _data_folder(root, old, data)
    tls = earlier.master_tls if tls is None else tls
    address = checked_address(address or earlier.master_address or _own_address())
    user = earlier.master_user or (f"{UNPRIVILEGED}:{UNPRIVILEGED}" if is_root() else f"{os.getuid()}:{os.getgid()}")
    makers = SECRETS | LAKE_KEYS if has_minio else SECRETS
    new = {
        "PILAKE_MASTER_ADDRESS": address,
        "PILAKE_MASTER_DATA": f"./{folder.relative_to(root)}" if folder.is_relative_to(root) else str(folder),
        "PILAKE_MASTER_TLS": tls_label() if tls else "",
        "PILAKE_MASTER_USER": user,
        "PILAKE_MASTER_VERSION": earlier.master_version or pilake.__version__,
        "COMPOSE_PROFILES": "minio" if has_minio else "",
        **{name: old.get(name) or make() for name, make in makers.items()},
    }
    if has_minio:
        new["PILAKE_LAKE"] = "s3://pilake/lake" if first else earlier.lake
        new["AWS_ENDPOINT_URL"] = f"http{'s' * tls}://{address}:{earlier.master_s3_port}"
        new["PILAKE_S3_CA_FILE"] = str(folder / "tls" / "ca.crt") if tls else ""
    _make_folders(folder, user)
    update_dotenv(root, new)
    return MasterSettings(root)


def tls_label() -> str:
    """A change of it restarts the servers, which then present the new certificate."""
    return time.strftime("since-%Y%m%d-%H%M%S")


def set_shared_key_aside(root: Path) -> None:
    """Upgrade the settings of a master whose workers all have its key. That key then serves only those workers."""
    old = Settings(Workspace(root).dotenv)
    if old.master_address and old.cluster_key and not old.master_access_key:
        new = {"PILAKE_MASTER_ACCESS_KEY": _secret(), "PILAKE_CLUSTER_KEY": _secret()}
        update_dotenv(root, {"PILAKE_MASTER_SHARED_KEY": old.cluster_key, **new})


def replace_secrets(master: MasterSettings, *, only_shared: bool) -> None:
    """Write new secrets to `.env`: all that open a service, or only those that an older release gave to workers."""
    makers = {name: make for name, make in SECRETS.items() if name not in LASTING}
    if only_shared:
        makers = {"PILAKE_MASTER_REDIS_PASSWORD": _secret}
    new = {name: make() for name, make in (makers | LAKE_KEYS if master.has_minio else makers).items()}
    new |= {"PILAKE_MASTER_SHARED_KEY": ""} if master.typed.master_shared_key else {}
    new |= {"PILAKE_MASTER_TLS": tls_label()} if master.tls and not only_shared else {}
    update_dotenv(master.root, new)


def update_dotenv(root: Path, values: Mapping[str, str], *, text: str | None = None, end: str = "") -> None:
    """Set values where they stand in `.env`, or after its last line. The user's other lines stay as they are.

    `text` takes the place of what the file holds now, and `end` comes after the new lines.
    """
    path = root / ".env"
    if text is None:
        text = path.read_text(encoding="utf-8-sig").rstrip("\n") + "\n" if path.is_file() else ""
    for name, value in values.items():
        # Compose reads this file too, and undoes no other escape than the quote's. So a lone backslash stays as it is.
        escaped = re.sub(r"'|\\(?=['\\]|$)", r"\\\g<0>", value)
        line = f"{name}={value}" if re.fullmatch(r"[\w./:=-]*", value) else f"{name}='{escaped}'"
        text, found = re.subn(rf"(?m)^[ \t]*(export[ \t]+)?{name}[ \t]*=.*$", line.replace("\\", r"\\"), text)
        text += "" if found else f"{line}\n"
    write_private(path, text + end)


def checked_address(address: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?", address):
        raise ConfigError("The master's address must be an IPv4 address or a host name, with no scheme or port.")
    if address == "localhost" or address.startswith("127.") or address.endswith(".local"):
        raise ConfigError(
            f"Containers on a worker cannot reach the master as {address}.",
            "Give its address on your network, as `hostname -I` shows it, with --address.",
        )
    return address


def _own_address() -> str:
    """The address of the interface that has the default route. Connecting a UDP socket sends nothing."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect(("198.51.100.1", 9))
        except OSError:
            raise ConfigError("This machine's address could not be found.", "Give it with --address.") from None
        return str(probe.getsockname()[0])


def _check_lake(values: Mapping[str, str], *, has_minio: bool, first: bool) -> None:
    on_s3 = Settings(values).lake.startswith(("s3://", "s3a://"))
    if not has_minio and not (on_s3 and all(values.get(name) for name in LAKE_KEYS)):
        raise ConfigError(
            "Your own S3 server needs PILAKE_LAKE=s3://bucket/prefix, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
            "Put them in .env, with AWS_ENDPOINT_URL unless it is AWS.",
        )
    if has_minio and first and (on_s3 or any(values.get(name) for name in (*LAKE_KEYS, "AWS_ENDPOINT_URL"))):
        raise ConfigError(
            ".env already has S3 settings, which those of the master's MinIO would replace.",
            "Add --own-s3 to keep the lake on that server, or remove them.",
        )


def _data_folder(root: Path, old: Mapping[str, str], wanted: Path | None) -> Path:
    present = (root / Settings(old).master_data).resolve()
    folder = wanted.expanduser().resolve() if wanted else present
    if re.search(r"['\\\n]", str(folder)):
        raise ConfigError("The data folder's path cannot hold a quote, a backslash or a line break.")
    if "PILAKE_MASTER_DATA" in old and not (folder / "postgres").is_dir():
        raise ConfigError(
            f"{folder} does not hold the master's data, so the master would start empty.",
            f"Mount its disk; or to move the data, run `pilake master down` and `sudo mv {present} NEW_FOLDER` first. "
            "To start afresh, remove PILAKE_MASTER_DATA from .env.",
        )
    return folder


def _make_folders(data: Path, user: str) -> None:
    try:
        data.mkdir(parents=True, exist_ok=True)
        (data / ".gitignore").write_text("*\n")
        for name in (*FOLDERS, "airflow/code", "tls/CAs"):
            if not (data / name).exists():
                (data / name).mkdir(mode=0o700)
                if is_root():
                    os.chown(data / name, *map(int, user.split(":")))
    except OSError as error:
        raise ConfigError(
            f"The data folder {data} cannot be written: {error.strerror}.",
            "Use a folder of your own on a Linux file system such as ext4.",
        ) from None
