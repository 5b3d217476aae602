"""Threads share a bucket's client, and DuckDB's share each file too. Processes share neither."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

from pilake.lake.bucket_files import BucketFiles
from pilake.lake.store import open_store


def test_a_seek_in_one_thread_does_not_move_another(project, minio):
    project.settings(minio.new_lake())
    project.lake.store.put("bytes", bytes(range(100)))
    files = BucketFiles(project.lake.store)
    file = files.open(files.offer("bytes", 100))
    with ThreadPoolExecutor(1) as other:
        file.seek(10)
        other.submit(file.seek, 50).result()
        assert file.read(2) == bytes([10, 11])
        assert other.submit(file.read, 2).result() == bytes([50, 51])
        assert file.read(1) == bytes([12])


def test_a_forked_process_has_connections_of_its_own(project, minio):
    project.settings(minio.new_lake())
    client = project.lake.store.client
    assert project.lake.store.client is client
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(open_store(project.workspace).client is client)
    )
    child.start()
    child.join()
    assert child.exitcode == 0
