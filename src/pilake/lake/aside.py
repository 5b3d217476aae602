"""A view of the lake in which every write goes to local scratch space, and later reads see it there.

Delta commits go to a local copy of each table's log, so nothing that is built through it can reach the real tables.
"""

import shutil
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from pilake.errors import TransientError
from pilake.lake.catalog import Lake
from pilake.lake.layout import LOG, WORK, table_folder
from pilake.lake.pruning import log_version
from pilake.lake.snapshot import Snapshot
from pilake.lake.store import BucketStore, Entry, FolderStore
from pilake.workspace import Workspace


class _Aside:
    """A mixin that keeps written objects in `folder`. List it before the store class.

    Only a Spark job's staging goes to the lake, since its executors may be on other machines.
    """

    folder: Path
    kept: dict[str, Path]

    @property
    def _real(self) -> Any:
        return super()

    def uri(self, key: str) -> str:
        return str(self.kept.get(key) or self._real.uri(key))

    def get(self, key: str) -> bytes | None:
        content: bytes | None = self.kept[key].read_bytes() if key in self.kept else self._real.get(key)
        return content

    @contextmanager
    def open(self, key: str) -> Iterator[IO[bytes]]:
        with self.kept[key].open("rb") if key in self.kept else self._real.open(key) as file:
            yield file

    def get_range(self, key: str, start: int, length: int) -> memoryview:
        if key not in self.kept:
            return memoryview(self._real.get_range(key, start, length))
        with self.open(key) as file:
            file.seek(start)
            return memoryview(file.read(length))

    def put(self, key: str, data: bytes | IO[bytes]) -> None:
        if _is_staging(key):
            self._real.put(key, data)
        else:
            FolderStore(str(self.folder)).put(self._place(key).name, data)

    def move_in(self, key: str, file: Path) -> None:
        if _is_staging(key):
            self._real.move_in(key, file)
        else:
            shutil.move(file, self._place(key))

    def move(self, source: Entry, key: str) -> None:
        self.copy(source.key, key)
        self.delete([source.key])

    def copy(self, source: str, key: str) -> None:
        if _is_staging(key) and source not in self.kept:
            self._real.copy(source, key)
        else:
            with self.open(source) as file:
                self.put(key, file)

    def delete(self, keys: list[str]) -> None:
        self._real.delete(list(filter(_is_staging, keys)))

    def delete_folder(self, prefix: str) -> None:
        if _is_staging(prefix):
            self._real.delete_folder(prefix)

    def _place(self, key: str) -> Path:
        self.kept[key] = self.folder / f"{uuid.uuid4().hex}{Path(key).suffix}"
        return self.kept[key]


class _AsideFolder(_Aside, FolderStore): ...


class _AsideBucket(_Aside, BucketStore): ...


class AsideLake(Lake):
    """Each table stays at the version that it had when it was first opened, apart from what is written aside."""

    store: _AsideFolder | _AsideBucket

    def __init__(self, workspace: Workspace, scratch: Path) -> None:
        self.real, self._logs = Lake(workspace), scratch / "logs"
        url, s3 = self.real.store.url, self.real.store.s3
        store = _AsideBucket(url, s3) if s3 else _AsideFolder(url)
        store.folder, store.kept = scratch, {}
        super().__init__(workspace, store)

    def uri(self, table: str) -> str:
        if not (self._logs / table).is_dir():
            self._copy_log(table)
        return str(self._logs / table)

    def stored(self, table: str, version: int | None = None) -> Snapshot | None:
        return self._open(table, version)

    def holds(self, snapshot: Snapshot) -> bool:
        """Whether any of a table's files is aside, where only this process can read it."""
        return any(snapshot.key(file) in self.store.kept for file in snapshot.files)

    def _copy_log(self, table: str) -> None:
        """The copy starts at the newest checkpoint. A side table's ends at the version that belongs to its parent."""
        found = self.real.stored(table)
        if found and found.state.parent:
            parent = self.stored(found.state.parent)
            found = self.real.side(table, parent) if parent else None
        (log := self._logs / table / LOG).mkdir(parents=True)
        if found is None:
            return
        numbered = {e.key: log_version(e.key) for e in self.real.store.entries(f"{table_folder(table)}/{LOG}")}
        versions = {key: number for key, number in numbered.items() if number is not None and number <= found.version}
        first = max((number for key, number in versions.items() if key.endswith(".checkpoint.parquet")), default=0)
        keys = [key for key, number in versions.items() if number >= first]
        with ThreadPoolExecutor(4) as pool:
            for key, content in zip(keys, pool.map(self.real.store.get, keys), strict=True):
                if content is None:
                    raise TransientError(f"The log of {table} was pruned while it was being read.", "Try again.")
                (log / key.rpartition("/")[2]).write_bytes(content)


def _is_staging(key: str) -> bool:
    return key.startswith(f"{WORK}/")
