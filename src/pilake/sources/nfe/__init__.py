"""`source: nfe`: Brazilian electronic invoices into tables of invoices, items, payments and events.

Documents come from a feed, which is `files` or `database`. `parser` has `plain` check that each is well formed, `tree`
find its elements, `frames` make columns of them, and `rows` make the tables' rows. `reader` runs that on every core,
and `airbyte` offers the same as an Airbyte source.
"""

from collections.abc import Generator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pilake.pipeline.sources.nfe import NfeSource
    from pilake.sources.base import Event, SourceContext


def read(spec: "NfeSource", context: "SourceContext") -> Generator["Event", None, None]:
    # Imported here, so that the worker processes load only the parser.
    from pilake.sources.nfe.reader import read_documents

    return read_documents(spec, context)
