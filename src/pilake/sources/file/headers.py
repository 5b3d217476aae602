"""Tells when the files of a folder or an archive are different tables, and not parts of one."""

from pilake.pipeline.names import plain_name
from pilake.sources.base import Rows
from pilake.sources.file.reading import Reading


class Headers:
    """Compares each file's columns with those of the file before it, as a table's columns change little by little."""

    def __init__(self) -> None:
        self._file = ""
        self._columns: set[str] = set()

    def unlike(self, file: str, event: object, reading: Reading) -> str | None:
        """At a file's first rows, the name of the previous file if that is another table. JSON has no header."""
        if file == self._file or not isinstance(event, Rows) or reading.found.get("format") in ("json", "jsonl"):
            return None
        columns = {plain_name(name) or name for name in event.data.schema.names}
        previous, (fewer, more) = self._file, sorted((columns, self._columns), key=len)
        self._file, self._columns = file, columns
        return None if fewer <= more or 2 * len(fewer & more) >= len(more) else previous
