"""A workspace on another machine that is linked to a master: it uses the cluster's lake, and deploys to the cluster."""

import http.client
import io
import json
import os
import re
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

from dotenv.parser import parse_stream

import pilake
from pilake.cluster import code, deployment, tls
from pilake.cluster.client import MasterClient
from pilake.cluster.settings import is_master, update_dotenv
from pilake.cluster.worker import checked_name, name_from_host
from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.lake.readers import GRANTED, minio_policy
from pilake.lake.store import BucketStore
from pilake.lake.summaries import remove_hidden_previews
from pilake.pipeline.loading import load_plan
from pilake.pipeline.served import served
from pilake.private_files import write_private
from pilake.settings import Settings
from pilake.workspace import Workspace

_INVITATION = re.compile(r"(?P<door>(?P<master>https?://[^/\s]+)/join/\w+)(\.(?P<authority>[0-9a-f]{32}))?")
_START, _END = "# From `pilake connect`. `pilake disconnect` removes these lines.", "# End of `pilake connect`."
_ASIDE = "# While connected: "
# The workspace's own values of these would mix two lakes, even where the master sends none.
_OF_A_LAKE = re.compile(r"AWS_.*|PILAKE_(LAKE|PRIVACY_KEY|S3_CA_FILE|READER_.*)")


def connect(root: Path, invitation: str, name: str = "") -> Settings:
    """Get this workspace its own keys, and write them to `.env`."""
    if is_master(root):
        raise ConfigError("This is a master's own workspace.", "Run the command in a workspace on the laptop.")
    if not (parts := _INVITATION.fullmatch(invitation.strip())):
        raise ConfigError("The invitation must be the address that `pilake master invite --laptop` prints.")
    workspace = Workspace(root)
    earlier = Settings(workspace.dotenv)
    name = checked_name(name or earlier.laptop or f"{name_from_host(socket.gethostname(), 'mine')}-laptop")
    workspace.local_dir.mkdir(parents=True, exist_ok=True)
    paths = {}
    if parts["authority"]:
        write_private(authority := workspace.local_dir / "master.crt", _authority(parts["master"], parts["authority"]))
        paths["PILAKE_CA_FILE"] = str(authority)
    door = MasterClient({"PILAKE_GATEWAY_URL": parts["door"], **paths})
    _require_same_version(door.ask("/settings")["version"])
    offer = door.tell("/members", {"name": name, "kind": "laptop", "id": "", "key": earlier.cluster_key})
    if offer["s3_authority"]:
        write_private(authority := workspace.local_dir / "s3.crt", offer["s3_authority"])
        paths["PILAKE_S3_CA_FILE"] = str(authority)
    _write_link(root, {"PILAKE_LAPTOP": name, **offer["settings"], **paths})
    return Settings(Workspace(root).dotenv)


def disconnect(root: Path) -> None:
    """Give `.env` back the lines that it had."""
    write_private(root / ".env", _without_link(root))


def deploy(workspace: Workspace, say: Callable[[str], None] = print) -> str:
    """As `Master.deploy`, through the gateway."""
    master = MasterClient({**workspace.dotenv, **os.environ}, timeout=300)
    before = master.ask("/deployment")
    _require_same_version(before["version"])
    if not workspace.lake_url.startswith("s3://"):
        raise ConfigError("PILAKE_LAKE names a folder here, and not the cluster's lake.", "Unset it in this shell.")
    packed = deployment.pack(workspace.root)
    if workspace.settings.lake_on_master:  # first, so that no worker writes a table that Superset should no longer read
        store, plan = BucketStore(workspace.lake_url, workspace.s3()), load_plan(workspace)
        tables = served(plan).tables
        master.tell("/readers", minio_policy(store, tables))
        store.put(GRANTED, json.dumps(tables).encode())
        remove_hidden_previews(store, plan, workspace.settings)
    version = code.version_of(packed)
    master.call("PUT", f"/code/{version}", packed)
    deadline = time.monotonic() + deployment.PATIENCE
    while time.monotonic() < deadline:
        with suppress(TransientError):
            state = master.ask("/deployment")
            if state["code"] != version:
                raise PilakeError("Another deployment has replaced this one.", "Deploy again if yours is to count.")
            if state["parsed"].get("version") == version:
                deployment.report(state["parsed"], say)
                if gone := sorted(set(before["parsed"].get("dags", [])) - set(state["parsed"].get("dags", []))):
                    say(f"These DAGs are not in this workspace, and so run no more: {', '.join(gone)}.")
                return version
        time.sleep(1)
    raise PilakeError("The code is on the master, but Airflow has not read it.", "Run `pilake doctor` there.")


def _require_same_version(theirs: str) -> None:
    if theirs != pilake.__version__:
        raise ConfigError(
            f"This is Pilake {pilake.__version__}, and the master has {theirs}.", "Install the master's version here."
        )


def _authority(master: str, expected: str) -> bytes:
    """The master's certificate authority. Nothing vouches for this call, so the invitation vouches for its result."""
    unchecked = ssl.create_default_context()
    unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
    address = urlsplit(master).netloc
    try:
        with closing(http.client.HTTPSConnection(address, timeout=30, context=unchecked)) as connection:
            connection.request("GET", "/authority")
            certificate = connection.getresponse().read(1 << 16)
    except (OSError, http.client.HTTPException):
        raise TransientError(f"The master at {address} does not answer.", "Check that it is on.") from None
    if tls.fingerprint(certificate) != expected:
        raise ConfigError(f"The server at {address} is not the master that made this invitation.", "Ask for a new one.")
    return certificate


def _write_link(root: Path, values: dict[str, str]) -> None:
    """The settings that these replace stay in `.env` as comments, since a key among them may have no other copy."""
    lines = []
    for binding in parse_stream(io.StringIO(_without_link(root))):
        aside = binding.key and (binding.key in values or _OF_A_LAKE.fullmatch(binding.key))
        text = binding.original.string
        lines.append(re.sub(r"(?m)^(?=.)", _ASIDE, text) if aside else text)
    update_dotenv(root, values, text=f"{''.join(lines)}{_START}\n", end=f"{_END}\n")


def _without_link(root: Path) -> str:
    path = root / ".env"
    text = path.read_text(encoding="utf-8-sig") if path.is_file() else ""
    text = re.sub(rf"(?s){re.escape(_START)}\n.*?({re.escape(_END)}\n?|\Z)", "", text)
    return re.sub(rf"(?m)^{_ASIDE}", "", text.rstrip("\n") + "\n" if text.strip() else "")
