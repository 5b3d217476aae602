"""Starts, stops and upgrades the master, and deploys code to it."""

import json
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pilake
from pilake.cluster import alerts, code, deployment, images, invitations, tls
from pilake.cluster.access import SETTINGS_FILE
from pilake.cluster.client import MasterClient, fetch
from pilake.cluster.engine import docker, env_file, knows_start_interval, require_engine
from pilake.cluster.files import extract
from pilake.cluster.gateway import IMAGE_FILE, PARSED_FILE
from pilake.cluster.members import Kind, Members
from pilake.cluster.settings import MasterSettings, replace_secrets, set_shared_key_aside, update_dotenv
from pilake.cluster.sizing import size_master
from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.lake.readers import limit_reader_key
from pilake.lake.store import open_store
from pilake.lake.summaries import remove_hidden_previews
from pilake.pipeline.loading import load_plan
from pilake.private_files import write_private
from pilake.settings import Settings
from pilake.workspace import Workspace

# The messages of queued tasks hold tokens that a new secret makes useless, so Airflow must send new ones.
_REQUEUE = "UPDATE task_instance SET state = 'scheduled', external_executor_id = NULL WHERE state = 'queued'"


class Master:
    def __init__(self, root: Path, say: Callable[[str], None] = print) -> None:
        self.root, self.say = root, say
        self.settings = MasterSettings(root)
        self.context = root / ".pilake" / "image"

    def compose(self, *arguments: str, show: bool = False) -> str:
        newer = ["docker/start_interval.yml"] if knows_start_interval() else []
        names = ("docker-compose.master.yml", *newer, "docker-compose.master.override.yml")
        files = [f"--file={self.root / name}" for name in names if (self.root / name).exists()]
        if not (self.root / ".pilake" / "master.env").exists():
            self._write_airflow_settings()
        # Compose prefers the shell's variables to .env, and those may be another lake's.
        return docker("compose", *files, *arguments, show=show, env=self.settings.values)

    def renew_certificate(self) -> None:
        if self.settings.tls:
            tls.issue(self.settings.data, self.settings.address)
        else:
            tls.switch_off(self.settings.data)

    def stage(self) -> bytes:
        """Write the images' build context to `self.context`, and give it as an archive."""
        content = images.context(self.root, self.settings.certificates())
        shutil.rmtree(self.context, ignore_errors=True)
        extract(content, self.context)
        return content

    def up(self) -> None:
        """Start with this workspace's code, unless a laptop has deployed since: its code is then the newer."""
        if last := deployment.from_laptop(self.settings.shared):
            self.say(f"Keeping the code that {last['laptop']} deployed. `pilake master deploy` here would replace it.")
        packed = self._pack(last.get("version"))
        self.start_storage()
        version = self._publish(packed, last.get("laptop", ""))
        self.compose("up", "--detach", "--remove-orphans", "airflow", show=True)
        self.say("Waiting for Airflow. On a Pi, the first start takes several minutes.")
        parsed = self._wait_until_parsed(version)
        MasterClient(self.settings.for_this_machine(), timeout=300).tell("/accounts", None)
        deployment.report(parsed, self.say)

    def start_storage(self) -> None:
        """Build the images, and start all but Airflow."""
        self._require_data()
        if (known := self.settings.typed.master_version) != pilake.__version__:
            raise ConfigError(
                f"This master was set up by Pilake {known}, and this is {pilake.__version__}.",
                "Run `pilake master upgrade`.",
            )
        require_engine()
        self.say(size_master(self.root))  # The disk may have moved to another board since `pilake master init`.
        set_shared_key_aside(self.root)
        self.settings = MasterSettings(self.root)
        content = self.stage()
        self.say("Building the images. The first time takes several minutes.")
        services = (f"--file={self.context / 'services.Dockerfile'}", f"--tag={images.image('services')}")
        docker("build", *services, self.context, show=True)
        docker("build", "--target=master", f"--tag={images.image('master')}", self.context, show=True)
        write_private(self.settings.shared / IMAGE_FILE, content)
        self._write_airflow_settings()
        if not self.settings.has_minio:
            self.compose("--profile=minio", "rm", "--stop", "--force", "minio", "bucket")
            self.compose("up", "--detach", "postgres", "redis", show=True)
            return
        self.compose("up", "--detach", "postgres", "redis", "minio", "bucket", show=True)
        if docker("wait", self.compose("ps", "--all", "--quiet", "bucket")) != "0":
            raise PilakeError(f"The bucket could not be made:\n{self.compose('logs', '--tail=15', 'bucket', 'minio')}")

    def down(self) -> None:
        self.compose("--profile=minio", "down", show=True)

    def deploy(self) -> str:
        """Make the workspace's code the one that new runs use."""
        self._require_data()
        MasterClient(self.settings.for_this_machine()).ask("/status")
        last = deployment.from_laptop(self.settings.shared)
        version = self._publish(self._pack())
        if last and last["version"] != version:
            self.say(f"This replaces the code that {last['laptop']} deployed.")
        deployment.report(self._wait_until_parsed(version), self.say)
        return version

    def upgrade(self, shipped: Mapping[Path, Path]) -> None:
        """Bring in this version's files, given as {path in a workspace: source}, then start it."""
        self._require_data()
        require_engine()
        if (self.root / "docker-compose.master.yml").exists():
            self._dump_database()
        for name, source in shipped.items():
            target = self.root / name
            if target.exists() and target.read_bytes() != source.read_bytes():
                kept = self.root / ".pilake" / "replaced" / time.strftime("%Y%m%d-%H%M%S") / name
                kept.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(target, kept)
                self.say(f"Replaced {name}. The old one is {kept}.")
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, target)
        update_dotenv(self.root, {"PILAKE_MASTER_VERSION": pilake.__version__})
        self.settings = MasterSettings(self.root)
        self.up()

    def rotate(self, *, only_shared: bool = False) -> None:
        """Replace the master's secrets, and restart its services so that they refuse the old ones."""
        self._pack(deployment.from_laptop(self.settings.shared).get("version"))  # A mistake would stop it halfway.
        self.start_storage()
        if not only_shared:
            self.compose("stop", "airflow")
            self._requeue()
            self.renew_certificate()
        replace_secrets(self.settings, only_shared=only_shared)
        self.settings = MasterSettings(self.root)
        self.up()

    def join_commands(self, hours: float) -> dict[str, str]:
        """A line for each kind of shell. Windows' own PowerShell has no &&."""
        url, tag = self._invitation("worker", hours), images.image("worker")
        # Docker would not trust the master's own authority, so with TLS the context travels as a folder.
        build = f"docker build -t {tag} {self.context.name if self.settings.tls else f'{url}/image'}"
        socket = "-v /var/run/docker.sock:/var/run/docker.sock"
        join = f"docker run --rm --pull never {socket} {tag} pilake worker join {url}"
        return {
            "In PowerShell": f"{build}; if ($LASTEXITCODE) {{ throw 'The build failed.' }}; {join}",
            "On Linux or macOS": f"{build} && {join}",
        }

    def connect_command(self, hours: float) -> str:
        """With TLS it also names the master's authority, which the laptop then fetches and checks."""
        authority = f".{tls.fingerprint(Path(self.settings.ca_file).read_bytes())}" if self.settings.tls else ""
        return f"pilake connect {self._invitation('laptop', hours)}{authority}"

    def members(self) -> Members:
        return Members(self.settings.shared, self.settings.typed.master_access_key)

    def _invitation(self, kind: Kind, hours: float) -> str:
        self._require_data()
        key = self.members().invitation_key(self.settings.typed.required(Settings.cluster_key), kind)
        return f"{self.settings.url('GATEWAY')}/join/{invitations.invite(key, hours)}"

    def _requeue(self) -> None:
        """Before Airflow's first start there is no such table, and nothing to do."""
        script = f"DO $$ BEGIN {_REQUEUE}; EXCEPTION WHEN undefined_table THEN NULL; END $$"
        wait = 'for try in $(seq 600); do pg_isready -q -U postgres && break; sleep 1; done; psql -U postgres -c "$0"'
        self.compose("exec", "-T", "postgres", "sh", "-c", wait, script)

    def _require_data(self) -> None:
        if not self.settings.shared.is_dir():
            raise ConfigError(f"The data folder {self.settings.data} is missing.", "Mount its disk.")

    def _pack(self, deployed: str | None = None) -> bytes:
        """This workspace's code, or a version that was deployed earlier."""
        for setting in (Settings.wait_notice_minutes, *alerts.SETTINGS):
            Workspace(self.root).settings.value_of(setting)  # A wrong value would fail unseen, inside the master.
        return code.Shelf(self.settings.shared).get(deployed) if deployed else deployment.pack(self.root)

    def _publish(self, packed: bytes, laptop: str = "") -> str:
        if self.settings.has_minio:  # first, so that no worker writes a table that Superset should no longer read
            with tempfile.TemporaryDirectory() as folder:
                extract(packed, Path(folder))
                workspace = Workspace(self.root)
                plan = load_plan(Workspace(folder) if laptop else workspace)
                root = self.settings.typed.master_minio_user, self.settings.typed.master_minio_password
                limit_reader_key(self.settings.for_this_machine(), plan, *root)
                remove_hidden_previews(open_store(workspace), plan, workspace.settings)
        write_private(self.settings.shared / SETTINGS_FILE, json.dumps(self.settings.for_workers()))
        return deployment.publish(self.settings.shared, packed, laptop)

    def _write_airflow_settings(self) -> None:
        (self.root / ".pilake").mkdir(exist_ok=True)
        write_private(self.root / ".pilake" / "master.env", env_file(self.settings.for_airflow()))

    def _dump_database(self) -> None:
        """Airflow's migrations go one way, so keep what they start from."""
        if self.compose("ps", "--quiet", "postgres"):
            name = f"airflow-{time.strftime('%Y%m%d-%H%M%S')}.dump"
            self.compose(
                "exec", "-T", "--user=postgres", "postgres", "pg_dump", "--format=custom", f"--file=/data/{name}"
            )
            self.say(f"Airflow's database is saved as {self.settings.data / 'postgres' / name}.")

    def _wait_until_parsed(self, version: str) -> dict[str, Any]:
        deadline, report = time.monotonic() + deployment.PATIENCE, self.settings.shared / PARSED_FILE
        while time.monotonic() < deadline:
            parsed = json.loads(report.read_bytes()) if report.exists() else {}
            if parsed.get("version") == version and self._is_serving():
                return dict(parsed)
            time.sleep(1)
        logs = self.compose("logs", "--tail=20")
        raise PilakeError(f"Airflow does not answer at {self.settings.url('UI')}.\n{logs}", "Run `pilake doctor`.")

    def _is_serving(self) -> bool:
        try:
            MasterClient(self.settings.for_this_machine()).ask("/status")
            url = f"{self.settings.url('UI')}/api/v2/monitor/health"
            status, content = fetch(url, ca_file=self.settings.ca_file)
        except TransientError:
            return False
        health: dict[str, Any] = json.loads(content) if status == 200 else {}
        return all(health.get(part, {}).get("status") == "healthy" for part in ("scheduler", "dag_processor"))
