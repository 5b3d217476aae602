"""DuckDB reads a bucket's files from several threads at once, and through one handle."""

from concurrent.futures import ThreadPoolExecutor

from pilake.lake.bucket_files import BucketFiles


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
