"""The code that `pilake master deploy` published, as an Airflow DAG bundle. A run keeps the version it started with."""

import os
import time
from pathlib import Path
from typing import Any

from airflow.dag_processing.bundles.base import BaseDagBundle, BundleVersion

from pilake.cluster import code
from pilake.cluster.files import point
from pilake.errors import TransientError
from pilake.settings import Settings, environment

RETRY_SECONDS = 600  # A task that starts while the master restarts asks for its code for this long.


class DeployedCode(BaseDagBundle):
    supports_versioning = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._shelf = None if environment.worker else code.Shelf(Path(environment.local_dir))
        self._latest = self.base_dir / "latest"  # This is a link, so that a DAG file's path stays the same.

    @property
    def path(self) -> Path:
        return (self.versions_dir / self.version if self.version else self._latest) / "dags"

    def initialize(self) -> None:
        if self.version:
            code.unpack(self.version, self._fetch, self.versions_dir / self.version)
        else:
            self.refresh()
        super().initialize()

    def get_current_version(self) -> BundleVersion:
        return BundleVersion(self.version or self._latest.resolve().name)

    def refresh(self) -> None:
        version = (
            self._shelf.current() if self._shelf else Path(environment.required(Settings.workspace)).resolve().name
        )
        folder, before = code.unpack(version, self._fetch, self.base_dir / "parsed" / version), self._latest.resolve()
        if before != folder:
            point(self._latest, folder)
            code.remove_others(folder.parent, keep={folder, before})

    def _fetch(self, version: str) -> bytes:
        if self._shelf:
            return self._shelf.get(version)
        from pilake.cluster.client import MasterClient

        deadline = time.monotonic() + RETRY_SECONDS
        while True:
            try:
                return MasterClient(os.environ).code(version)
            except TransientError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(5)
