"""The checks of `pilake doctor` on the S3 server that holds the lake."""

import socket
import uuid
from contextlib import suppress
from urllib.parse import urlsplit

from pilake.errors import ConfigError, PilakeError
from pilake.lake import layout
from pilake.lake.store import BucketStore
from pilake.workspace import Workspace


def _bucket(workspace: Workspace) -> tuple[BucketStore, str]:
    """The lake's store and a key to try it with. An absent server is reported at once, without the client's retries."""
    s3 = workspace.s3()
    if s3.endpoint:
        server = urlsplit(s3.endpoint)
        port = server.port or (443 if server.scheme == "https" else 80)
        try:
            socket.create_connection((server.hostname, port), 15).close()
        except OSError:
            raise PilakeError(
                f"The S3 server at {s3.endpoint} does not answer.",
                "Check AWS_ENDPOINT_URL, that the server is up, and that no firewall blocks that port.",
            ) from None
    return BucketStore(workspace.lake_url, s3), f"{layout.WORK}/doctor-{uuid.uuid4().hex}"


def round_trip(workspace: Workspace, *, parquet: bool) -> str:
    store, key = _bucket(workspace)
    try:
        same = _parquet_round_trip(store, key) if parquet else _plain_round_trip(store, key)
    finally:
        with suppress(PilakeError):
            store.delete_folder(key)
    if not same:
        raise PilakeError("The S3 server gave back something else than was written.", "Do not keep a lake on it.")
    return f"wrote and read {'a Delta table of Parquet' if parquet else 'an object'} in {store.url}"


def _plain_round_trip(store: BucketStore, key: str) -> bool:
    store.put(f"{key}/probe", b"pilake")
    return store.get(f"{key}/probe") == b"pilake"


def _parquet_round_trip(store: BucketStore, key: str) -> bool:
    """Through the writer that pipelines use, which has an S3 client of its own. The master loads no data library."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from deltalake import write_deltalake

    if not _plain_round_trip(store, key):  # its errors are the clearer ones
        return False
    table = pa.table({"n": range(1000)})
    try:
        write_deltalake(store.uri(f"{key}/table"), table, storage_options=store.delta_options())
    except Exception as error:
        raise store.explain(error) from None
    files = [entry.key for entry in store.entries(key) if entry.key.endswith(".parquet")]
    return [pq.read_table(pa.BufferReader(store.get(name))).to_pydict() for name in files] == [table.to_pydict()]


def conditional_put(workspace: Workspace) -> str:
    store, key = _bucket(workspace)
    try:
        first = store.put_if(key, b"1", None)
        # MinIO closes the connection after a refusal, so each try has a client of its own.
        tries = ((b"2", None), (b"3", first), (b"4", first))
        later = [BucketStore(store.url, store.s3).put_if(key, content, tag) for content, tag in tries]
    finally:
        with suppress(PilakeError):
            store.delete([key])
    if [bool(tag) for tag in (first, *later)] != [True, False, True, False]:
        raise ConfigError(
            "The S3 server ignores If-None-Match or If-Match, so one writer could overwrite another's commit.",
            "Use a server that honours them, such as MinIO from May 2024 on, AWS S3 or Cloudflare R2.",
        )
    return "a second writer is refused"
