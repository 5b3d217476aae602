"""Starts, stops and upgrades the master, and deploys code to it."""

import json
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pilake
from pilake.cluster import alerts, code, images, invitations, tls
from pilake.cluster.client import MasterClient, fetch
from pilake.cluster.engine import docker, env_file, knows_start_interval, require_engine
from pilake.cluster.files import extract
from pilake.cluster.gateway import IMAGE_FILE, PARSED_FILE, SETTINGS_FILE
from pilake.cluster.settings import MasterSettings, update_dotenv
from pilake.cluster.sizing import size_master
from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.lake.readers import limit_reader_key
from pilake.lake.store import open_store
from pilake.lake.summaries import remove_hidden_previews
from pilake.pipeline.loading import load_plan
from pilake.private_files import write_private
from pilake.settings import Settings
from pilake.workspace import Workspace

PATIENCE = 1200  # seconds; the first start on a Pi migrates the database


def arrived_paused(dags: list[str]) -> str:
    return (
        f"New DAGs arrive paused, and keep no schedule until they are switched on: {', '.join(dags)}.\n"
        "Use the switch beside each name in Airflow's list of Dags. Triggering a DAG switches it on too."
    )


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
        packed = self._pack()
        self.start_storage()
        version = self._publish(packed)
        self.compose("up", "--detach", "--remove-orphans", "airflow", show=True)
        self.say("Waiting for Airflow. On a Pi, the first start takes several minutes.")
        self._wait_until_parsed(version)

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
        version = self._publish(self._pack())
        self._wait_until_parsed(version)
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

    def join_command(self, hours: float) -> str:
        """One line for sh and for PowerShell."""
        code_ = invitations.invite(self.settings.typed.required(Settings.cluster_key), hours)
        url, tag = f"{self.settings.url('GATEWAY')}/join/{code_}", images.image("worker")
        # Docker would not trust the master's own authority, so with TLS the context travels as a folder.
        context = self.context.name if self.settings.tls else f"{url}/image"
        socket = "-v /var/run/docker.sock:/var/run/docker.sock"
        return f"docker build -t {tag} {context}; docker run --rm --pull never {socket} {tag} pilake worker join {url}"

    def _require_data(self) -> None:
        if not self.settings.shared.is_dir():
            raise ConfigError(f"The data folder {self.settings.data} is missing.", "Mount its disk.")

    def _pack(self) -> bytes:
        workspace = Workspace(self.root)
        for setting in (Settings.wait_notice_minutes, *alerts.SETTINGS):
            workspace.settings.value_of(setting)  # A wrong value would fail unseen, inside the master.
        plan = load_plan(workspace)
        if mistakes := [str(problem) for problem in plan.problems if not problem.warning]:
            raise ConfigError("Nothing was deployed, because of these mistakes:\n" + "\n".join(mistakes))
        paths = plan.code_files(self.root)
        if outside := [path for path in paths if not path.is_relative_to(self.root)]:
            advice = f"Move it to {'sql' if outside[0].suffix == '.sql' else 'connectors'}/."
            raise ConfigError(f"{outside[0]} is outside the workspace, so no worker would have it.", advice)
        return code.pack(self.root, paths)

    def _publish(self, packed: bytes) -> str:
        if self.settings.has_minio:  # first, so that no worker writes a table that Superset should no longer read
            workspace = Workspace(self.root)
            plan = load_plan(workspace)
            root = self.settings.typed.master_minio_user, self.settings.typed.master_minio_password
            limit_reader_key(self.settings.for_this_machine(), plan, *root)
            remove_hidden_previews(open_store(workspace), plan, workspace.settings)
        write_private(self.settings.shared / SETTINGS_FILE, json.dumps(self.settings.for_workers()))
        return code.Shelf(self.settings.shared).add(packed)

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

    def _wait_until_parsed(self, version: str) -> None:
        deadline, report = time.monotonic() + PATIENCE, self.settings.shared / PARSED_FILE
        while time.monotonic() < deadline:
            parsed = json.loads(report.read_bytes()) if report.exists() else {}
            if parsed.get("version") == version and self._is_serving():
                if parsed["errors"]:
                    raise ConfigError("The code is deployed, but Airflow cannot load:\n" + "\n".join(parsed["errors"]))
                if parsed.get("new"):
                    self.say(arrived_paused(parsed["new"]))
                return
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
