"""The users of a master's MinIO, managed with its administrator's key.

Users are imported and exported as archives, because MinIO takes over 64 MiB to encrypt each of its other calls about
them. The requests are signed here, because the master's gateway has no memory to spare for an S3 library.
"""

import hashlib
import hmac
import io
import json
import zipfile
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlsplit

from pilake.errors import PilakeError, TransientError
from pilake.settings import Settings

LAKE_POLICY = "pilake-lake"  # docker/services.sh makes it
READER = "pilake-reader"  # the policy for Superset and Dremio, and the master's own user who has it
PC_PREFIX = "pc-"  # how the S3 key of a worker or a laptop starts


def reader_id(access_key: str) -> str:
    """The read-only user that goes with a key to the lake. Each PC has its own, which ends with its access."""
    return f"{access_key}-read" if access_key.startswith(PC_PREFIX) else READER


def reader_secret(secret_key: str) -> str:
    """Derived from the key to the lake, so that it needs no setting and no storing."""
    return hmac.new(secret_key.encode(), READER.encode(), "sha256").hexdigest()[:40]


class MinioUsers:
    def __init__(self, settings: Mapping[str, str], root_user: str, root_password: str) -> None:
        self._endpoint = settings["AWS_ENDPOINT_URL"].rstrip("/")
        self._region = settings.get("AWS_REGION") or "us-east-1"
        self._ca_file = Settings(settings).s3_ca_file
        self._user, self._password = root_user, root_password

    def set_reader_policy(self, document: Mapping[str, Any]) -> None:
        self._import(policies={READER: document})

    def add(self, users: Mapping[str, tuple[str, str]]) -> None:
        """`users` has the secret and the policy of each one."""
        self._import(
            users={name: {"secretKey": secret, "status": "enabled"} for name, (secret, _) in users.items()},
            user_mappings={name: {"version": 1, "policy": policy} for name, (_, policy) in users.items()},
        )

    def names(self) -> set[str]:
        """The users who have one of Pilake's two policies."""
        with zipfile.ZipFile(io.BytesIO(self._call("GET", "export-iam"))) as archive:
            users, policies = (
                json.loads(archive.read(f"iam-assets/{name}.json")) for name in ("users", "user_mappings")
            )
        return {name for name in users if policies.get(name, {}).get("policy") in (LAKE_POLICY, READER)}

    def remove(self, name: str) -> None:
        """MinIO also removes every key that this user has made for itself."""
        self._call("DELETE", "remove-user", f"accessKey={quote(name, safe='')}", fine=(200, 404))

    def _import(self, **assets: Mapping[str, Any]) -> None:
        with zipfile.ZipFile(body := io.BytesIO(), "w") as archive:
            for name, content in assets.items():
                archive.writestr(f"iam-assets/{name}.json", json.dumps(content))
        self._call("PUT", "import-iam", body=body.getvalue())

    def _call(
        self, method: str, call: str, query: str = "", body: bytes = b"", fine: tuple[int, ...] = (200,)
    ) -> bytes:
        import urllib3

        path = f"/minio/admin/v3/{call}"
        headers = self._signed_headers(method, path, query, body)
        try:
            with urllib3.PoolManager(ca_certs=self._ca_file or None, timeout=120, retries=3) as http:
                reply = http.request(method, f"{self._endpoint}{path}?{query}".rstrip("?"), body=body, headers=headers)
        except urllib3.exceptions.HTTPError as error:
            raise TransientError(f"MinIO at {self._endpoint} does not answer: {type(error).__name__}.") from None
        if reply.status not in fine:
            raise PilakeError(f"MinIO refused a call about its users (status {reply.status}).", "Run `pilake doctor`.")
        return reply.data

    def _signed_headers(self, method: str, path: str, query: str, body: bytes) -> dict[str, str]:
        """AWS Signature Version 4."""
        moment, digest = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}", hashlib.sha256(body).hexdigest()
        headers = {"host": urlsplit(self._endpoint).netloc, "x-amz-content-sha256": digest, "x-amz-date": moment}
        names, scope = ";".join(headers), f"{moment[:8]}/{self._region}/s3/aws4_request"
        request = "\n".join([method, path, query, *map(":".join, headers.items()), "", names, digest])
        text = "\n".join(["AWS4-HMAC-SHA256", moment, scope, hashlib.sha256(request.encode()).hexdigest()])
        key = f"AWS4{self._password}".encode()
        for part in (*scope.split("/"), text):
            key = hmac.digest(key, part.encode(), "sha256")
        proof = f"Credential={self._user}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
        return headers | {"Authorization": f"AWS4-HMAC-SHA256 {proof}"}
