"""The keys of each kind of source."""

from pilake.pipeline.sources.airbyte import AirbyteSource
from pilake.pipeline.sources.file import FileSource
from pilake.pipeline.sources.http import HttpSource
from pilake.pipeline.sources.mongodb import MongodbSource
from pilake.pipeline.sources.nfe import NfeSource
from pilake.pipeline.sources.python import PythonSource
from pilake.pipeline.sources.scraper import ScraperSource
from pilake.pipeline.sources.sql import SqlSource

Source = FileSource | SqlSource | MongodbSource | HttpSource | ScraperSource | AirbyteSource | NfeSource | PythonSource
