"""What the first rows of a `file` source look like, without loading it."""

from contextlib import closing
from dataclasses import dataclass, field

import pyarrow as pa

from pilake.errors import ConfigError, DataError
from pilake.pipeline.sources.file import FileSource
from pilake.sources.base import Reject, Rows, SourceContext
from pilake.sources.file.formats import read_any
from pilake.sources.file.loading import find_files, survey
from pilake.sources.file.reading import Lessons, Reading
from pilake.sources.locate import Located

_MOST_REJECTS = 1000


@dataclass
class Preview:
    files: list[Located]
    found: dict[str, str] = field(default_factory=dict)  # by the name of the setting
    rows: pa.Table | None = None  # the first batch
    rejects: list[Reject] = field(default_factory=list)


def preview(spec: FileSource, context: SourceContext) -> Preview:
    """Warnings go to the context's report."""
    result = Preview(find_files(spec, context))
    if not result.files:
        raise ConfigError(f"No file matches {spec.path}.", "Check the path.")
    if spec.format == "raw":
        return result
    lessons = Lessons()
    if len(result.files) > 1:
        survey(result.files, spec, lessons, context)
    for file in result.files:
        reading = Reading(file.name, spec, context.report, lessons)
        with file.open() as raw, closing(read_any(raw, reading, context.scratch, file.filename)) as events:
            for event in events:
                if isinstance(event, Reject):
                    result.rejects.append(event)
                elif result.rows is None:
                    result.rows = pa.table(event.data)
                if (isinstance(event, Rows) and event.data.num_rows > 1000) or len(result.rejects) == _MOST_REJECTS:
                    break
        if result.rows is not None or result.rejects:
            result.found = reading.found
            return result
    raise DataError(f"{result.files[0].name} is empty.", "Fetch or copy it again.")
