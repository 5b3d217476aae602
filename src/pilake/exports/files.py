"""A file as a target. It is written under another name beside its place, and then renamed."""

import errno
import glob
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.exports.columns import converted, plain_column, plain_field
from pilake.exports.csv_file import write_csv
from pilake.exports.target import Announce
from pilake.exports.xlsx_file import write_xlsx
from pilake.lake.report import Report
from pilake.pipeline.exports import OutputSpec

_OPEN_ELSEWHERE = (errno.EACCES, errno.EPERM, errno.EBUSY, errno.ETXTBSY)  # From Windows, and from its shares.


class FileTarget:
    refusal = "If somebody has saved changes in it, move it elsewhere. Otherwise delete it, or choose another `path`."

    def __init__(self, path: Path, spec: OutputSpec, scratch: Path, *, name: str, place: str = "") -> None:
        self.name, self.place = name, place
        self._path, self._spec, self._scratch = path.resolve(), spec, scratch

    def stamp(self) -> str | None:
        with self._errors():
            if not self._path.is_file():
                return "" if self._path.exists() else None
            return _checksum(self._path)

    def holds(self, rows: int) -> bool:
        return True  # The checksum has shown that already.

    def replace(self, rows: pa.RecordBatchReader, found: str | None, announce: Announce, report: Report) -> None:
        path = self._path
        partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
        try:
            with self._errors():
                path.parent.mkdir(parents=True, exist_ok=True)
                for left in path.parent.glob(f".{glob.escape(path.name)}.????????.partial"):  # By a killed process.
                    left.unlink(missing_ok=True)
                with partial.open("xb") as file:
                    _take_over_access(partial, path)
                    self._write(rows, file, report)
                    file.flush()
                    os.fsync(file.fileno())
                stamp = _checksum(partial)
            announce(stamp)
            if self.stamp() not in (found, None):
                raise TransientError(f"{self.name} was saved by another program meanwhile, and is kept.", "Try again.")
            self._rename(partial)
        finally:
            with suppress(OSError):
                partial.unlink()
        if any(path.with_name(lock).exists() for lock in (f"~${path.name}", f".~lock.{path.name}#")):
            report.warn(f"{self.name} seems to be open in a spreadsheet. Close it without saving, and open it again.")

    def close(self) -> None:
        """Nothing stays open."""

    def _write(self, rows: pa.RecordBatchReader, file: IO[bytes], report: Report) -> None:
        if self._spec.format == ".csv":
            write_csv(rows, file, self._spec, report)
        elif self._spec.format == ".xlsx":
            write_xlsx(rows, file, str(self._scratch), report)
        else:
            _write_parquet(rows, file)

    def _rename(self, partial: Path) -> None:
        with self._errors():
            try:
                partial.replace(self._path)
            except OSError as error:
                if error.errno not in _OPEN_ELSEWHERE:
                    raise
                raise TransientError(
                    f"{self.name} cannot be replaced, as happens while it is open in Excel. It is unchanged.",
                    "Close it, and run again.",
                ) from None

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno is None:  # Arrow passes on the query's own errors in this way.
                raise
            lasting = error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG)
            kind: type[PilakeError] = ConfigError if lasting else TransientError
            raise kind(
                f"{self.name} cannot be written: {error.strerror}.", "Check its folder, and that the disk has room."
            ) from None


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _take_over_access(partial: Path, path: Path) -> None:
    """The new file may be read by those who could read the old one. A share may allow neither change."""
    with suppress(OSError):
        shutil.copymode(path, partial)
    with suppress(OSError, AttributeError):  # Windows has no `chown`.
        old = path.stat()
        os.chown(partial, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)


def _write_parquet(rows: pa.RecordBatchReader, file: IO[bytes]) -> None:
    names = rows.schema.names
    if twice := [name for name in names if names.count(name) > 1]:
        raise ConfigError(f"Two columns are called `{twice[0]}`, which Parquet's readers refuse.", "Rename one.")
    schema = pa.schema(  # Parquet has no type for these two.
        plain_field(field) if pa.types.is_interval(field.type) or pa.types.is_union(field.type) else field
        for field in rows.schema
    )

    def convert(column: pa.Array, field: pa.Field) -> pa.Array:
        return column if column.type == field.type else plain_column(column, field)

    with pq.ParquetWriter(file, schema, compression="snappy") as writer:
        for batch in converted(rows, schema, convert):
            writer.write_batch(batch)
