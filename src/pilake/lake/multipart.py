"""Uploads to S3 that were begun and never finished. They take disk, and no listing of objects shows them."""

from datetime import datetime

from minio.error import MinioException
from urllib3.exceptions import HTTPError

from pilake.lake.store import BucketStore


def abort_uploads(store: BucketStore, before: datetime, *, dry_run: bool = False) -> int:
    """Abort those below the store's prefix that began before a time, and give their number."""
    client, prefix = store.minio(), f"{store.prefix}/".lstrip("/")
    count, key_marker, id_marker = 0, None, None
    try:
        while True:
            # MinIO takes a prefix for one object's whole name, so the bucket is listed. The client has no public call.
            page = client._list_multipart_uploads(store.bucket, key_marker=key_marker, upload_id_marker=id_marker)
            for upload in page.uploads:
                if upload.object_name.startswith(prefix) and upload.initiated_time and upload.initiated_time < before:
                    count += 1
                    if not dry_run:
                        client._abort_multipart_upload(store.bucket, upload.object_name, upload.upload_id or "")
            if not page.is_truncated:
                return count
            key_marker, id_marker = page.next_key_marker, page.next_upload_id_marker
    except (MinioException, HTTPError) as error:
        raise store.explain(error) from None
