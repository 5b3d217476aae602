"""How a job is started in Sail, which speaks Spark's client protocol and needs no Java."""

import importlib.util
import json
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pilake.engines.spark.submit import Submission, run_driver
from pilake.errors import ConfigError
from pilake.lake.store import Store
from pilake.pipeline.derived import SparkSettings
from pilake.units import parse_size

MASTER = "sail"
_PLAIN_PATH = re.compile(r"(?:s3:|[A-Z]:)?[A-Za-z0-9_./\\-]+")


def require_installed() -> None:
    if not all(map(importlib.util.find_spec, ("pysail", "pyspark"))):
        raise ConfigError(
            "The job asks for Sail, which is not installed.", 'Install the Sail extra: pip install ".[sail]".'
        )


def environment(settings: SparkSettings, store: Store, scratch: Path) -> dict[str, str]:
    """Sail takes all its settings from the environment."""
    env = {
        "SAIL_MODE": "local",
        "SAIL_RUNTIME__TEMPORARY_FILES__PATHS": json.dumps([str(scratch)], ensure_ascii=False),
        "SAIL_PARQUET__COMPRESSION": "snappy",
        "SAIL_PARQUET__SKIP_ARROW_METADATA": "true",
        **{f"SAIL_TELEMETRY__EXPORT_{kind}": "false" for kind in ("TRACES", "METRICS", "LOGS")},
        "no_grpc_proxy": "127.0.0.1",  # gRPC would send even loopback's traffic to the machine's HTTP proxy.
        "RUST_LOG": "error",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    if settings.cores:
        env["SAIL_EXECUTION__DEFAULT_PARALLELISM"] = str(settings.cores)
    if settings.memory:
        env["SAIL_RUNTIME__MEMORY_POOL__TYPE"] = "fair"
        env["SAIL_RUNTIME__MEMORY_POOL__FAIR__MAX_SIZE"] = str(parse_size(settings.memory))
    if s3 := store.s3:
        env |= {"AWS_ACCESS_KEY_ID": s3.access_key, "AWS_SECRET_ACCESS_KEY": s3.secret_key, "AWS_REGION": s3.region}
        if s3.endpoint:
            env |= {"AWS_ENDPOINT": s3.endpoint, "AWS_ENDPOINT_URL": s3.endpoint, "AWS_ALLOW_HTTP": "true"}
        if s3.ca_file:
            env["SSL_CERT_FILE"] = s3.ca_file
    return env


@contextmanager
def lake_address(store: Store) -> Iterator[str]:
    """The lake's address for Sail.

    Given a folder with a space or an accent in its path, Sail would write a Delta table to another, percent-encoded
    one. Such a lake is reached through a link with a plain name.
    """
    if _PLAIN_PATH.fullmatch(store.url):
        yield store.url
        return
    with tempfile.TemporaryDirectory(prefix="pilake-") as folder:
        link = Path(folder, "lake")
        if not store.s3:
            with suppress(OSError):
                link.symlink_to(store.url, target_is_directory=True)
        if not (link.is_symlink() and _PLAIN_PATH.fullmatch(str(link))):
            raise ConfigError(
                f"Sail cannot use the lake at {store.url}, because of the characters in its path.",
                "Move it to a path of ASCII letters, digits, dots, hyphens and underscores, and set PILAKE_LAKE.",
            )
        yield str(link)


def run_in_sail(job: Submission) -> None:
    run_driver([sys.executable, "-P"], job)
