"""Every `PILAKE_*` setting, with its type, its default and what it is for.

A field is parsed when it is read, so a wrong value stops only the commands that use it. Parsing a DAG and the sweeper
both import this module, so it needs no pydantic.
"""

import ipaddress
import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Generic, NamedTuple, Self, TypeVar, overload

from pilake.errors import ConfigError
from pilake.units import parse_seconds, parse_size

T = TypeVar("T")


class Kind(NamedTuple, Generic[T]):
    parse: Callable[[str], T]
    wanted: str  # What a value must be, in the words of an error.


def _within(least: float, value: Any, most: float = float("inf")) -> Any:
    if not least <= value <= most:
        raise ValueError("out of range")
    return value


def _period(text: str) -> timedelta:
    return timedelta(seconds=0 if text == "0" else _within(0, parse_seconds(text), 36_500 * 86400))


def _url(text: str) -> str:
    if text and not text.startswith(("http://", "https://")):
        raise ValueError("no scheme")
    return text


_DURATION = "a duration with its unit, such as 90s, 15m, 12h or 30d"
TEXT = Kind(str, "text")
SECRET = Kind(str, "a secret")
FLAG = Kind(bool, "set or empty")
SWITCH: Kind[bool] = Kind(lambda text: bool(("off", "on").index(text.lower())), "on or off")
WORDS: Kind[list[str]] = Kind(lambda text: text.replace(",", " ").split(), "a list with commas or spaces")
PATHS: Kind[list[str]] = Kind(lambda text: [path for path in text.split(":") if path], "paths with colons between")
COUNT: Kind[int] = Kind(lambda text: _within(0, int(text or 0)), "a whole number, 0 or more")
NUMBER: Kind[float] = Kind(lambda text: _within(0, float(text)), "a number, 0 or more")
PERCENT: Kind[float] = Kind(lambda text: _within(0, float(text), 100), "a number from 0 to 100")
PORT: Kind[int] = Kind(lambda text: _within(1, int(text), 65535), "a port number")
ADDRESS: Kind[str] = Kind(lambda text: text and str(ipaddress.IPv4Address(text)), "an IPv4 address")
BYTES: Kind[int] = Kind(lambda text: parse_size(text or 0), "an amount of memory or disk, such as 512m or 2g")
URL = Kind(_url, "an address that starts with http:// or https://")
SECONDS = Kind(parse_seconds, _DURATION)
PERIOD = Kind(_period, _DURATION)


class Setting(Generic[T]):
    """A field of `Settings`. The field `sql_memory` is the variable PILAKE_SQL_MEMORY."""

    def __init__(self, kind: Kind[T], default: str, description: str) -> None:
        self.kind, self.default, self.description = kind, default, description

    def __set_name__(self, owner: type, attribute: str) -> None:
        self.name = f"PILAKE_{attribute.upper()}"

    @overload
    def __get__(self, settings: None, owner: type) -> Self: ...

    @overload
    def __get__(self, settings: "Settings", owner: type) -> T: ...

    def __get__(self, settings: "Settings | None", owner: type) -> "Self | T":
        return self if settings is None else settings.value_of(self)


class Settings:
    """The settings in some mappings of variables. The first mapping that has a value wins, and empty means unset."""

    def __init__(self, *sources: Mapping[str, str]) -> None:
        self._sources = sources

    @classmethod
    def fields(cls) -> dict[str, Setting[Any]]:
        """Every setting by its variable's name, in the order in which they are declared here."""
        return {field.name: field for field in vars(cls).values() if isinstance(field, Setting)}

    def value_of(self, setting: Setting[T]) -> T:
        try:
            return setting.kind.parse(self._text(setting) or setting.default)
        except (ValueError, OverflowError):  # The value is never shown, since a secret may have been pasted there.
            raise ConfigError(
                f"{setting.name} must be {setting.kind.wanted}.", "Correct it in the environment or in .env."
            ) from None

    def required(self, setting: Setting[T]) -> T:
        """The value of a setting whose default will not do here."""
        if not self._text(setting):
            raise ConfigError(f"{setting.name} is not set.", "Set it in the environment or in .env.")
        return self.value_of(setting)

    def _text(self, setting: Setting[T]) -> str:
        return next(filter(None, (source.get(setting.name) for source in self._sources)), "")

    # The workspace and the lake.
    workspace = Setting(TEXT, "", "The workspace or a folder in it, if not the current folder (environment only).")
    local_dir = Setting(TEXT, ".pilake", "The folder for scratch space, Spark's jars and embedded Airflow.")
    lake = Setting(TEXT, "lake", "The lake, as a folder or as s3://bucket/prefix.")
    s3_ca_file = Setting(TEXT, "", "A certificate to trust for the S3 server.")
    disk_reserve = Setting(BYTES, "512m", "What must stay free on the lake's disk, or 0 for no check.")
    commit_rows = Setting(COUNT, "2000000", "An incremental load commits after this many rows, or two minutes.")
    lock_seconds = Setting(NUMBER, "60", "How long a dead writer's lock lasts, for all writers (environment only).")
    retention = Setting(PERIOD, "7d", "How far back `pilake restore` and time travel reach.")
    log_days = Setting(NUMBER, "30", "How many days of Airflow's finished runs and task logs are kept.")
    privacy_key = Setting(SECRET, "", "The key under which subjects are stored, which is made on first use.")
    connectors_dir = Setting(TEXT, "", "Where Airbyte's connectors are installed, if not in the local folder.")

    # The engines. DuckDB checks its own amount of memory, since its units differ from Docker's.
    sql_memory = Setting(TEXT, "768MiB", "DuckDB's memory, past which joins and sorts spill to disk.")
    sql_threads = Setting(COUNT, "", "DuckDB's threads, if not one for each core up to 4.")
    spark_master = Setting(TEXT, "", "Where jobs with no `spark.master` run, if not locally or in a cluster's stack.")
    spark_jars = Setting(TEXT, "", "The folder of Spark's Delta and S3 jars, if not in the local folder.")
    spark_java_options = Setting(SECRET, "", "Options for the Java of Spark's driver and executors.")

    # Stacks.
    stack_memory = Setting(BYTES, "", "The budget for stacks, if not three quarters of Docker's memory.")
    stack_idle = Setting(SECONDS, "2m", "How long a run's lease on a stack, or its place in the queue, lasts unused.")
    stack_prefix = Setting(TEXT, "", "What the names of the stacks' Compose projects start with, if not Pilake's own.")
    network = Setting(TEXT, "", "The Docker network that the stacks share with this worker's container.")
    lake_folder = Setting(TEXT, "", "The lake's folder, which Pilake gives to stacks where the lake is one.")
    airbyte_memory = Setting(BYTES, "8g", "What the budget for stacks counts for an Airbyte server.")
    spark_worker_memory = Setting(BYTES, "2g", "The memory that each Spark worker offers to executors.")
    spark_worker_cores = Setting(COUNT, "", "The cores that each Spark worker offers to executors, if not all.")
    spark_worker_limit = Setting(BYTES, "3g", "The memory limit of each Spark worker's container.")
    pool_port = Setting(PORT, "7170", "The first of the five ports that a PC opens during a job on Spark's pool.")
    portainer_url = Setting(TEXT, "", "A Portainer that manages this machine's Docker.")
    portainer_password = Setting(SECRET, "", "The password of Portainer's administrator.")
    portainer_api_key = Setting(SECRET, "", "A key to use in place of Portainer's password.")
    portainer_setup_token = Setting(SECRET, "", "The token in the log of a Portainer that has no administrator yet.")
    portainer_environment = Setting(TEXT, "", "The Docker environment's name, if not the only one or `local`.")
    portainer_ca_file = Setting(TEXT, "", "A certificate to trust for Portainer.")

    # Serving.
    previews = Setting(SWITCH, "on", "Whether tasks leave a few rows of each table for the Lake page.")
    reader_key_id = Setting(TEXT, "", "Your own read-only S3 key for Superset and Dremio.")
    reader_secret = Setting(SECRET, "", "The secret of that read-only key.")
    reader_endpoint = Setting(TEXT, "", "The S3 server's address for Superset and Dremio, if not Pilake's own.")
    superset_password = Setting(SECRET, "", "The password of Superset's user `pilake`, if not a generated one.")
    dremio_url = Setting(TEXT, "", "A Dremio of your own, in place of the stack.")
    dremio_user = Setting(TEXT, "pilake", "The user of your own Dremio.")
    dremio_password = Setting(SECRET, "", "The password of Dremio's user, which is generated for the stack.")

    # What a person may set in the master's `.env`.
    master_ui_port = Setting(PORT, "8080", "The port of Airflow's UI and API.")
    master_gateway_port = Setting(PORT, "8081", "The port at which workers join, report and fetch code.")
    master_redis_port = Setting(PORT, "6379", "The port of the master's Redis.")
    master_s3_port = Setting(PORT, "9000", "The port of the master's MinIO.")
    master_memory = Setting(BYTES, "", "The memory to which the master's limits are sized, if not all of the board's.")
    master_command_memory = Setting(BYTES, "", "What a `pilake` command may take on the master, if not what is free.")
    wait_notice_minutes = Setting(NUMBER, "60", "A longer wait for a worker sends a notice, and another each day.")
    disk_notice_percent = Setting(PERCENT, "90", "A master's disk that is this full sends a notice, or 0 for none.")
    backup_max_age = Setting(PERIOD, "48h", "An older backup counts as a fault and sends a notice, or 0 for never.")
    notice_webhook = Setting(TEXT, "", "The connection to which the master posts its notices.")
    notice_email = Setting(WORDS, "", "The addresses to which the master mails its notices.")
    wait_notice_webhook = Setting(TEXT, "", "An older name of PILAKE_NOTICE_WEBHOOK.")
    wait_notice_email = Setting(WORDS, "", "An older name of PILAKE_NOTICE_EMAIL.")
    master_ping_url = Setting(URL, "", "An outside address that the master fetches every five minutes while it works.")
    wake_broadcast = Setting(TEXT, "255.255.255.255", "Where the packets that wake a worker go.")
    lost_after = Setting(NUMBER, "120", "Seconds until a task that reached no worker is queued again.")

    # What `pilake master init` writes.
    master_address = Setting(TEXT, "", "The address at which workers reach the master.")
    master_data = Setting(TEXT, "master-data", "The folder of the master's databases, logs and lake.")
    master_tls = Setting(FLAG, "", "Whether the master's servers use TLS.")
    master_user = Setting(TEXT, "", "The user and group numbers as which the master's services run.")
    master_version = Setting(TEXT, "", "The version of Pilake that the master runs.")
    master_admin_password = Setting(SECRET, "", "The password of Airflow's user `admin`.")
    master_api_secret = Setting(SECRET, "", "The secret key of Airflow's API server.")
    master_fernet_key = Setting(SECRET, "", "The key with which Airflow encrypts the passwords of connections.")
    master_jwt_secret = Setting(SECRET, "", "The key with which Airflow signs its tokens.")
    master_minio_user = Setting(SECRET, "", "The name of MinIO's administrator.")
    master_minio_password = Setting(SECRET, "", "The password of MinIO's administrator.")
    master_redis_password = Setting(SECRET, "", "The password of the master's Redis.")
    master_access_key = Setting(SECRET, "", "The key from which the keys of each worker and laptop are made.")
    master_shared_key = Setting(SECRET, "", "The key that all workers shared before an upgrade, until it is ended.")
    cluster_key = Setting(SECRET, "", "This machine's own key to the master's gateway.")

    # What `pilake connect` writes, beside the gateway's address and the keys.
    laptop = Setting(TEXT, "", "The name by which the master knows this workspace.")

    # What `pilake worker join` gives to a worker's container.
    worker = Setting(TEXT, "", "This worker's name, which is unset on any other machine.")
    worker_id = Setting(TEXT, "", "What tells this PC from another that claims its name.")
    worker_address = Setting(ADDRESS, "", "The address at which other PCs reach this one, if not what the master sees.")
    worker_mac = Setting(TEXT, "", "The MAC address at which the master wakes this PC.")
    worker_own = Setting(TEXT, "{}", "This PC's own settings as JSON, kept from one join to the next.")
    worker_folders = Setting(PATHS, "", "The folders of this PC that its tasks can use, as they see them.")
    flower_password = Setting(SECRET, "", "The password of Flower's user `admin` on this worker.")
    pool_key = Setting(SECRET, "", "The key from which, with a job's random id, the secret of Spark's pool is made.")
    tasks_key = Setting(SECRET, "", "This worker's own key to Airflow's API for tasks.")
    api_url = Setting(TEXT, "", "The address of Airflow's API on the master.")
    gateway_url = Setting(TEXT, "", "The address of the master's gateway.")
    redis_url = Setting(SECRET, "", "The address of the master's Redis, with its password.")
    ca_file = Setting(TEXT, "", "The certificate to trust for the master.")
    lake_on_master = Setting(FLAG, "", "Whether the lake is on the master's disk, whose free space then counts.")

    # These are only passed to Compose files, which hold the same defaults. Docker checks them.
    master_minio_image = Setting(TEXT, "", "An image of MinIO to use in place of Pilake's own.")
    master_airflow_limit = Setting(TEXT, "512m", "Airflow's memory limit, which `pilake master up` writes.")
    master_minio_limit = Setting(TEXT, "152m", "MinIO's memory limit, which `pilake master up` writes.")
    master_postgres_limit = Setting(TEXT, "64m", "PostgreSQL's memory limit, which `pilake master up` writes.")
    master_redis_limit = Setting(TEXT, "16m", "Redis's memory limit, which `pilake master up` writes.")
    master_bucket_limit = Setting(TEXT, "24m", "The bucket job's memory limit, which `pilake master up` writes.")
    worker_image = Setting(TEXT, "pilake-worker", "The image of a worker's container.")
    worker_slots = Setting(TEXT, "2", "How many tasks a worker runs at once.")
    worker_memory = Setting(TEXT, "4g", "The memory limit of a worker's own container.")
    worker_bind = Setting(TEXT, "127.0.0.1", "The address on which Flower and Portainer listen.")
    flower_port = Setting(TEXT, "5555", "Flower's port on a worker.")
    portainer_port = Setting(TEXT, "9090", "Portainer's port on a worker.")
    portainer_image = Setting(TEXT, "portainer/portainer-ce:2.45.3-alpine", "The image of a worker's Portainer.")
    staging_memory = Setting(TEXT, "768m", "The memory limit of the MongoDB in which scrapers stage their records.")
    mongo_express_port = Setting(TEXT, "", "Mongo Express's port on 127.0.0.1, if not any free one.")
    spark_workers = Setting(TEXT, "1", "How many Spark workers the stack has.")
    superset_port = Setting(TEXT, "8088", "Superset's port.")
    superset_bind = Setting(TEXT, "127.0.0.1", "The address on which Superset listens.")
    superset_memory = Setting(TEXT, "1536m", "The memory limit of Superset's container.")
    superset_query_memory = Setting(TEXT, "256MiB", "The memory of each query in Superset, past which it spills.")
    dremio_image = Setting(TEXT, "dremio/dremio-oss:25.2", "The image of the Dremio stack.")
    dremio_port = Setting(TEXT, "9047", "The port of Dremio's UI and API.")
    dremio_flight_port = Setting(TEXT, "32010", "The port of Dremio's Arrow Flight server.")
    dremio_bind = Setting(TEXT, "127.0.0.1", "The address on which Dremio listens.")
    dremio_memory_mb = Setting(TEXT, "4096", "Dremio's own memory, in MiB.")
    dremio_limit = Setting(TEXT, "5g", "The memory limit of Dremio's container.")


# For code that has no workspace, as in the cluster's containers. Anywhere else, use `workspace.settings`.
environment = Settings(os.environ)
