"""What a reader of the served tables may do on S3, and the key with which a master's MinIO holds it to that."""

import hashlib
import hmac
import io
import json
import zipfile
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from pilake.connections import S3Settings
from pilake.errors import PilakeError, TransientError
from pilake.lake.layout import LAYER_FOLDERS, SERVING, table_folder
from pilake.lake.store import BucketStore
from pilake.pipeline.plan import Plan
from pilake.pipeline.served import served
from pilake.settings import Settings

READER = "pilake-reader"  # the name of the user and of its policy
GRANTED = f"{SERVING}/master-key"  # the tables that it reads


def policy(store: BucketStore, tables: list[str]) -> dict[str, Any]:
    """Reads these tables, and lists the folders that lead to them. Hadoop, in Dremio, asks for each one by name."""
    start = f"{store.prefix}/" if store.prefix else ""
    layers = [start + LAYER_FOLDERS[layer] for layer in ("silver", "gold")]
    above = [start[: end + 1] for end, letter in enumerate(start) if letter == "/"]
    folders = [start + table_folder(table) for table in tables]
    objects = [*(path[:-1] for path in above), *layers, *folders, *(f"{folder}/*" for folder in folders)]
    bucket = f"arn:aws:s3:::{store.bucket}"
    listing = {"Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": [bucket]}
    return {
        "Version": "2012-10-17",
        "Statement": [
            {"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": [f"{bucket}/{path}" for path in objects]},
            {"Effect": "Allow", "Action": ["s3:GetBucketLocation"], "Resource": [bucket]},
            {**listing, "Condition": {"StringLike": {"s3:prefix": [f"{layer}/*" for layer in layers]}}},
            {**listing, "Condition": {"StringEquals": {"s3:prefix": ["", *above], "s3:delimiter": ["/"]}}},
        ],
    }


def minio_policy(store: BucketStore, tables: list[str]) -> dict[str, Any]:
    # MinIO lets a key make further keys for its parent, without the limits, unless that is denied outright.
    document = policy(store, tables)
    document["Statement"].append({"Effect": "Deny", "Action": ["admin:*"]})
    return document


def reader_secret(s3: S3Settings) -> str:
    """Derived from the lake's own key, so that it needs no setting and no storing."""
    return hmac.new(s3.secret_key.encode(), READER.encode(), "sha256").hexdigest()[:40]


def limit_reader_key(settings: Mapping[str, str], plan: Plan, root_user: str, root_password: str) -> None:
    """Make the master's reader key read exactly the plan's served tables. Only MinIO's root can, so no worker can.

    It is an import, because MinIO takes over 64 MiB to encrypt each of its other calls about users.
    """
    import urllib3
    from minio.credentials import Credentials
    from minio.signer import sign_v4_s3

    s3 = S3Settings(
        endpoint=settings["AWS_ENDPOINT_URL"].rstrip("/"),
        region=settings.get("AWS_REGION") or "us-east-1",
        access_key=settings["AWS_ACCESS_KEY_ID"],
        secret_key=settings["AWS_SECRET_ACCESS_KEY"],
        ca_file=Settings(settings).s3_ca_file,
    )
    store, tables = (
        BucketStore("s3://" + Settings(settings).lake.partition("://")[2].rstrip("/"), s3),
        served(plan).tables,
    )
    assets = {
        "policies": minio_policy(store, tables),
        "users": {"secretKey": reader_secret(s3), "status": "enabled"},
        "user_mappings": {"version": 1, "policy": READER},
    }
    with zipfile.ZipFile(body := io.BytesIO(), "w") as archive:
        for name, content in assets.items():
            archive.writestr(f"iam-assets/{name}.json", json.dumps({READER: content}))
    url, now = f"{s3.endpoint}/minio/admin/v3/import-iam", datetime.now(UTC)
    digest = hashlib.sha256(body.getvalue()).hexdigest()
    headers: Any = sign_v4_s3(
        method="PUT",
        url=urlsplit(url),
        region=s3.region,
        headers={"Host": urlsplit(url).netloc, "x-amz-date": f"{now:%Y%m%dT%H%M%SZ}", "x-amz-content-sha256": digest},
        credentials=Credentials(root_user, root_password),
        content_sha256=digest,
        date=now,
    )
    try:
        with urllib3.PoolManager(ca_certs=s3.ca_file or None, timeout=120, retries=3) as http:
            status = http.request("PUT", url, body=body.getvalue(), headers=headers).status
    except urllib3.exceptions.HTTPError as error:
        raise TransientError(f"MinIO at {s3.endpoint} does not answer: {type(error).__name__}.") from None
    if status != 200:
        raise PilakeError(f"MinIO refused to limit the reader key (status {status}).", "Run `pilake doctor`.")
    store.put(GRANTED, json.dumps(tables).encode())
