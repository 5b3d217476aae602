"""Objects in a folder or under an S3 prefix, behind one interface."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import obstore
from obstore import exceptions as failures
from obstore.store import S3Store

from pilake.connections import S3Settings
from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.workspace import Workspace

if TYPE_CHECKING:
    from minio import Minio

PART_BYTES = 8 << 20
COPY_BYTES = 2 << 30  # The largest object to copy or move: a slow disk needs minutes for it, in a single request.


@dataclass(frozen=True)
class Entry:
    key: str
    size: int
    modified: datetime
    etag: str


class FolderStore:
    """Keys are paths below `url`, with forward slashes. A reader never sees half an object."""

    s3: S3Settings | None = None

    def __init__(self, url: str) -> None:
        self.url = url

    def path(self, key: str) -> Path:
        return Path(self.url, key)

    def uri(self, key: str) -> str:
        return str(self.path(key))

    def get(self, key: str) -> bytes | None:
        try:
            return self.path(key).read_bytes()
        except FileNotFoundError:
            return None

    @contextmanager
    def open(self, key: str) -> Iterator[IO[bytes]]:
        with self.path(key).open("rb") as file:
            yield file

    def put(self, key: str, data: bytes | IO[bytes]) -> None:
        target = self.path(key)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as file:
                if isinstance(data, bytes):
                    file.write(data)
                else:
                    shutil.copyfileobj(data, file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def move_in(self, key: str, file: Path) -> None:
        """Store a local file, and remove it."""
        target = self.path(key)
        target.parent.mkdir(parents=True, exist_ok=True)
        if file.stat().st_dev == target.parent.stat().st_dev:
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
            with suppress(OSError):  # two mounts of one disk still refuse a rename
                file.replace(target)
                return
        with file.open("rb") as handle:
            self.put(key, handle)
        file.unlink()

    def move(self, source: Entry, key: str) -> None:
        """Give an object another key. It then counts as just written."""
        self.path(source.key).touch()
        self.move_in(key, self.path(source.key))

    def copy(self, source: str, key: str) -> None:
        """Give an object that never changes a second key. It takes no more space on a disk that has hard links."""
        self.path(key).parent.mkdir(parents=True, exist_ok=True)
        try:
            self.path(key).hardlink_to(self.path(source))
        except OSError:
            shutil.copyfile(self.path(source), self.path(key))

    def entries(self, prefix: str = "") -> Iterator[Entry]:
        """Every object below a folder."""
        for folder, _, names in os.walk(self.path(prefix)):
            for name in names:
                path = Path(folder, name)
                with suppress(FileNotFoundError):
                    info = path.stat()
                    modified = datetime.fromtimestamp(info.st_mtime, UTC)
                    yield Entry(path.relative_to(self.url).as_posix(), info.st_size, modified, str(info.st_mtime_ns))

    def folders(self, prefix: str) -> list[str]:
        parent = self.path(prefix)
        return sorted(path.name for path in parent.iterdir() if path.is_dir()) if parent.is_dir() else []

    def delete(self, keys: list[str]) -> None:
        for key in keys:
            self.path(key).unlink(missing_ok=True)

    def delete_folder(self, prefix: str) -> None:
        if self.path(prefix).exists():
            shutil.rmtree(self.path(prefix))

    def delta_options(self) -> dict[str, str]:
        return {}


class BucketStore:
    """The same interface on S3, with the conditional writes that locks need."""

    def __init__(self, url: str, s3: S3Settings) -> None:
        self.url = url
        self.s3 = s3
        self.bucket, _, self.prefix = url.removeprefix("s3://").partition("/")
        client: Any = {"allow_http": True, "timeout": timedelta(minutes=10), "connect_timeout": timedelta(seconds=10)}
        if s3.ca_file:
            client["root_certificate"] = Path(s3.ca_file).read_bytes()
        config: Any = {"access_key_id": s3.access_key, "secret_access_key": s3.secret_key, "region": s3.region}
        if s3.endpoint:
            config["endpoint"] = s3.endpoint
        self.client = S3Store(
            self.bucket,
            prefix=self.prefix or None,
            config=config,
            client_options=client,
            retry_config={"max_retries": 6, "retry_timeout": timedelta(seconds=30)},
        )

    def uri(self, key: str) -> str:
        return f"{self.url}/{key}"

    def get(self, key: str) -> bytes | None:
        found = self.get_tagged(key)
        return found[0] if found else None

    def get_tagged(self, key: str) -> tuple[bytes, str] | None:
        """An object and its ETag."""
        with self.explained():
            try:
                reply = obstore.get(self.client, key)
            except FileNotFoundError:
                return None
            etag = reply.meta["e_tag"] or ""
            return bytes(reply.bytes()), etag

    @contextmanager
    def open(self, key: str) -> Iterator[IO[bytes]]:
        from pilake.lake.ranges import open_ranges

        with self.explained():
            size = obstore.head(self.client, key)["size"]
        with open_ranges(lambda start, length: self.get_range(key, start, length), size) as file:
            yield file

    def get_range(self, key: str, start: int, length: int) -> memoryview:
        with self.explained():
            return memoryview(obstore.get_range(self.client, key, start=start, length=length))

    def put(self, key: str, data: bytes | IO[bytes]) -> None:
        with self.explained():
            content = data if isinstance(data, bytes) else iter(lambda: data.read(PART_BYTES), b"")
            obstore.put(self.client, key, content, chunk_size=PART_BYTES, max_concurrency=2)

    def put_if(self, key: str, data: bytes, etag: str | None) -> str | None:
        """Write only if the object has this ETag, or is absent for None. Gives the new ETag, or None if refused."""
        with self.explained():
            try:
                return obstore.put(self.client, key, data, mode={"e_tag": etag} if etag else "create")["e_tag"]
            except (failures.AlreadyExistsError, failures.PreconditionError):
                return None

    def move_in(self, key: str, file: Path) -> None:
        with self.explained():
            obstore.put(self.client, key, file, chunk_size=PART_BYTES, max_concurrency=2)
        file.unlink()

    def move(self, source: Entry, key: str) -> None:
        self.copy(source.key, key)
        self.delete([source.key])

    def copy(self, source: str, key: str) -> None:
        """The server makes the copy, so the bytes do not cross the network."""
        with self.explained():
            obstore.copy(self.client, source, key)

    def entries(self, prefix: str = "") -> Iterator[Entry]:
        with self.explained():
            for page in obstore.list(self.client, prefix or None, chunk_size=1000):
                for item in page:
                    yield Entry(item["path"], item["size"], item["last_modified"], item["e_tag"] or "")

    def folders(self, prefix: str) -> list[str]:
        with self.explained():
            found = obstore.list_with_delimiter(self.client, prefix)["common_prefixes"]
        return sorted(folder.rstrip("/").rpartition("/")[2] for folder in found)

    def delete(self, keys: list[str]) -> None:
        if keys:
            with self.explained():
                obstore.delete(self.client, keys)

    def delete_folder(self, prefix: str) -> None:
        self.delete([entry.key for entry in self.entries(prefix)])
        # Spark marks an empty folder with a key that ends in a slash, which obstore cannot name.
        for marker in [entry.key for entry in self.entries(prefix) if not entry.size]:
            with suppress(Exception):  # an empty marker that stays does no harm
                self.minio().remove_object(self.bucket, f"{self.prefix}/{marker}/".lstrip("/"))

    def minio(self) -> "Minio":
        """A client for the few S3 calls that obstore lacks."""
        from minio import Minio
        from urllib3 import PoolManager

        scheme, _, host = (self.s3.endpoint or "https://s3.amazonaws.com").partition("://")
        return Minio(
            endpoint=host,
            access_key=self.s3.access_key,
            secret_key=self.s3.secret_key,
            region=self.s3.region,
            secure=scheme == "https",
            http_client=PoolManager(ca_certs=self.s3.ca_file or None, timeout=60, retries=3),
        )

    def delta_options(self) -> dict[str, str]:
        options = {
            "aws_access_key_id": self.s3.access_key,
            "aws_secret_access_key": self.s3.secret_key,
            "aws_region": self.s3.region,
            "aws_conditional_put": "etag",
            "allow_http": "true",
            "max_retries": "6",
            "retry_timeout": "30s",
        }
        if self.s3.endpoint:
            options["aws_endpoint_url"] = self.s3.endpoint
        if self.s3.ca_file:
            options["certificate_path"] = self.s3.ca_file
        return options

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn the client's errors into ones that name the server and say whether a retry can help."""
        try:
            yield
        except (failures.BaseError, OSError) as error:
            raise self.explain(error) from None

    def explain(self, error: BaseException) -> PilakeError:
        server = f"The S3 server at {self.s3.endpoint or 'AWS'}"
        text = str(error)
        if "NoSuchBucket" in text:
            return ConfigError(f"{server} has no bucket '{self.bucket}'.", "Create it, or correct PILAKE_LAKE.")
        if "RequestTimeTooSkewed" in text:
            return ConfigError(f"{server} and this machine disagree about the time.", "Run `pilake doctor`.")
        if re.search(r"403 Forbidden|401 Unauthorized|AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch", text):
            return ConfigError(
                f"{server} refused access to {self.url}.", "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        if re.search(r"StorageFull|507 Insufficient", text):
            return TransientError(f"{server} has no free disk.", "Free some space, or run `pilake maintain`.")
        # delta-rs gives the cause in coloured lines below the first, and obstore a dump after a blank one.
        cause = " ".join(re.sub(r"\x1b\[[\d;]*m|↳", "", text.partition("\n\n")[0]).split())
        return TransientError(f"{server} failed: {cause[:400]}.", "Check that it is up, and try again.")


Store = FolderStore | BucketStore


def open_store(workspace: Workspace, url: str | None = None) -> Store:
    """The lake's store, or the one at another folder or s3:// address."""
    url = url or workspace.lake_url
    return BucketStore(url, workspace.s3()) if url.startswith("s3://") else FolderStore(url)
