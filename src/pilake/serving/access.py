"""The read-only S3 keys that Superset and Dremio get. MinIO itself limits them to the served tables.

A master keeps one for each PC up to date (lake/readers.py). On any other MinIO they are access keys of the lake's own
user, each with a policy: any user may make those, and they can only do less than their parent. Such a policy holds
4 KB, so a large lake takes several keys. Both halves of a key are derived from the parent's secret and the policy,
so every machine arrives at the same keys, and the lake records only which tables each one reads.
"""

import hmac
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from pilake.errors import ConfigError, TransientError
from pilake.lake.layout import SERVING, table_folder
from pilake.lake.minio_users import reader_id, reader_secret
from pilake.lake.readers import GRANTED, minio_policy
from pilake.lake.store import BucketStore, open_store
from pilake.pipeline.plan import Plan
from pilake.pipeline.purposes import is_served
from pilake.pipeline.steps import Step
from pilake.workspace import Workspace

RECORDS = f"{SERVING}/keys"
POLICY_BYTES = 3900  # MinIO's limit is 4096, after it has rewritten the text
_OWN_KEY = (
    "Make a read-only key with the policy that `pilake publish --policy` prints, "
    "and set PILAKE_READER_KEY_ID and PILAKE_READER_SECRET."
)


class _NotMinioError(ConfigError):
    pass


@dataclass(frozen=True)
class ReaderKey:
    id: str
    secret: str = field(repr=False)
    tables: tuple[str, ...]


def _groups(store: BucketStore, tables: list[str]) -> list[list[str]]:
    groups: list[list[str]] = []
    for table in tables:
        if groups and len(json.dumps(minio_policy(store, [*groups[-1], table]))) <= POLICY_BYTES:
            groups[-1].append(table)
        else:
            groups.append([table])
    return groups


def provide_keys(workspace: Workspace, store: BucketStore, tables: list[str]) -> list[ReaderKey]:
    """Keys that together read these tables, or on a master those that are deployed. Earlier ones are deleted."""
    if own := workspace.settings.reader_key_id:
        if own == store.s3.access_key or not workspace.settings.reader_secret:
            raise ConfigError("PILAKE_READER_KEY_ID needs its secret, and must not be the lake's own key.", _OWN_KEY)
        _revoke(store, lambda *_: True)
        return [ReaderKey(own, workspace.settings.reader_secret, tuple(tables))]
    if (granted := store.get(GRANTED)) is not None:
        readable = set(json.loads(granted))
        login = reader_id(store.s3.access_key), reader_secret(store.s3.secret_key)
        return [ReaderKey(*login, tuple(filter(readable.__contains__, tables)))]
    keys = []
    for group in _groups(store, tables):
        keys.append(key := _key_for(store, group))
        if not _works(store, key):
            _create(store, key, minio_policy(store, group))
    _revoke(store, lambda key_id, _: key_id not in {key.id for key in keys})
    return keys


def _key_for(store: BucketStore, tables: list[str]) -> ReaderKey:
    document = json.dumps(minio_policy(store, tables)).encode()
    digest = hmac.new(store.s3.secret_key.encode(), document, "sha256").hexdigest()
    return ReaderKey(f"pilake{digest[:14]}", digest[24:], tuple(tables))


def _create(store: BucketStore, key: ReaderKey, document: dict[str, Any]) -> None:
    record = f"{RECORDS}/{key.id}"
    # The record is written before the key is made, so that no key can exist that nobody would revoke.
    store.put(record, json.dumps(key.tables).encode())
    try:
        with _admin(store) as admin:
            admin.add_service_account(access_key=key.id, secret_key=key.secret, name="pilake", policy=document)
    except ConfigError:
        if not _works(store, key):  # If it does work, another worker has just made it.
            store.delete([record])
            raise


def _works(store: BucketStore, key: ReaderKey) -> bool:
    try:
        reader = BucketStore(store.url, replace(store.s3, access_key=key.id, secret_key=key.secret))
        reader.folders(table_folder(key.tables[0]))
    except ConfigError:
        return False
    return True


def withdraw(workspace: Workspace, plan: Plan, step: Step) -> None:
    """Before a table that is not served is written, delete any key that could still read it."""
    if step.layer != "bronze" and workspace.lake_url.startswith("s3://") and not is_served(plan, step.table):
        revoke_tables(workspace, {step.table})


def revoke_tables(workspace: Workspace, tables: set[str]) -> None:
    """Delete the keys that read any of these tables. The others that they read are back after the next publishing."""
    if tables and isinstance(store := open_store(workspace), BucketStore):
        _revoke(store, lambda _, read: not tables.isdisjoint(read))


def _revoke(store: BucketStore, unwanted: Callable[[str, list[str]], bool]) -> None:
    for entry in list(store.entries(RECORDS)):
        key_id = entry.key.rpartition("/")[2]
        if unwanted(key_id, tables := json.loads(store.get(entry.key) or b"[]")):
            try:
                with _admin(store) as admin:
                    admin.delete_service_account(key_id)
            except _NotMinioError:  # A record may be of a key that the server never made.
                if tables and _works(store, _key_for(store, tables)):
                    raise
            store.delete([entry.key])


@contextmanager
def _admin(store: BucketStore) -> Iterator[Any]:
    import urllib3
    from minio import MinioAdmin
    from minio.credentials import StaticProvider
    from minio.error import MinioAdminException

    if not store.s3.endpoint:
        raise ConfigError("Pilake makes read-only keys only on MinIO, and this lake is on AWS.", _OWN_KEY)
    address = urlsplit(store.s3.endpoint)
    http = urllib3.PoolManager(timeout=120, retries=2, ca_certs=store.s3.ca_file or None)
    client = MinioAdmin(
        endpoint=address.netloc,
        credentials=StaticProvider(store.s3.access_key, store.s3.secret_key),
        region=store.s3.region,
        secure=address.scheme == "https",
        http_client=http,
    )
    server = f"The S3 server at {store.s3.endpoint}"
    try:
        # Another server would take an admin call for an upload, and might make a bucket called `minio` for it.
        health = http.request("GET", f"{address.scheme}://{address.netloc}/minio/health/live").status
        if health >= 500 and health != 501:
            raise TransientError(f"{server} is not ready ({health}).", "Try again.")
        if health != 200:
            raise _NotMinioError(f"{server} is not MinIO, and only there can Pilake make read-only keys.", _OWN_KEY)
        yield client
    except MinioAdminException as error:
        if re.search("Status: 5(?!01)", str(error)):
            raise TransientError(f"{server} failed to change a read-only key.", "Try again.") from None
        if "ServiceAccountNotFound" not in str(error):  # A key that is gone already needs no deleting.
            code = re.search(r'"Code":"(\w+)"|<Code>(\w+)|Status: (\d+)(?!.*Code)', str(error))
            cause = next(filter(None, code.groups())) if code else "no reason"
            raise ConfigError(f"{server} refused to change a read-only key ({cause}).", _OWN_KEY) from None
    except urllib3.exceptions.HTTPError as error:
        raise TransientError(f"{server} does not answer: {type(error).__name__}.", "Check that it is up.") from None
