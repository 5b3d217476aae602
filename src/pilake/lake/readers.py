"""What a reader of the served tables may do on S3, and the key with which a master's MinIO holds it to that."""

import json
from collections.abc import Mapping
from typing import Any

from pilake.connections import S3Settings
from pilake.lake.layout import LAYER_FOLDERS, SERVING, table_folder
from pilake.lake.minio_users import READER, MinioUsers, reader_secret
from pilake.lake.store import BucketStore
from pilake.pipeline.plan import Plan
from pilake.pipeline.served import served
from pilake.settings import Settings

GRANTED = f"{SERVING}/master-key"  # the tables that a master's reader keys read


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


def limit_reader_key(settings: Mapping[str, str], plan: Plan, root_user: str, root_password: str) -> None:
    """Make the master's reader keys read exactly the plan's served tables. Only MinIO's root can, so no worker can."""
    s3 = S3Settings(
        endpoint=settings["AWS_ENDPOINT_URL"].rstrip("/"),
        region=settings.get("AWS_REGION") or "us-east-1",
        access_key=settings["AWS_ACCESS_KEY_ID"],
        secret_key=settings["AWS_SECRET_ACCESS_KEY"],
        ca_file=Settings(settings).s3_ca_file,
    )
    store = BucketStore("s3://" + Settings(settings).lake.partition("://")[2].rstrip("/"), s3)
    tables = served(plan).tables
    users = MinioUsers(settings, root_user, root_password)
    users.set_reader_policy(minio_policy(store, tables))
    users.add({READER: (reader_secret(s3.secret_key), READER)})
    store.put(GRANTED, json.dumps(tables).encode())
