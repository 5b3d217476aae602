"""The gate of one run of a script: it filters the dataset's frames, counts what it withholds, and stops the script."""

import sys
import threading
from contextlib import suppress
from dataclasses import asdict
from typing import NoReturn

import pandas as pd

from pilake.errors import PilakeError
from pilake.lake.catalog import Lake
from pilake.privacy.permits import Tally, authorise
from pilake.privacy.records import Record
from pilake.privacy.registry import Registry
from pilake.privacy.script.frame_filter import Filtered, filter_frame
from pilake.privacy.script.requirements import ColumnPolicy, Lineage, labels_of
from pilake.privacy.script.trust import trusted
from pilake.privacy.script.workers import WorkerReports

_LISTED_COLUMNS = 10


class Stopped(BaseException):
    """The script reached for data that cannot be guarded. `except Exception` in the script does not catch it."""


class ScriptGate:
    def __init__(
        self, lake: Lake, script: str, dataset: str, purpose: str, subjects: list[str], personal: list[str] | None
    ) -> None:
        self._lake, self.subjects, self.personal = lake, subjects, personal
        self.tally = Tally()
        self.record = Record(f"script {script}", purpose, inputs={dataset: None}, tallies={dataset: self.tally})
        try:
            registry = Registry(lake)
            self.record.registry_version = registry.version
            self.permit = authorise(registry, dataset, purpose)
            # The consents are read now, so that the script does not start if they cannot be read.
            registered = registry.grants(purpose).attributes if self.permit.needs_consent else []
        except PilakeError:
            with suppress(PilakeError, OSError):
                self.record.save(lake.store, "refused")
            raise
        self.record.permits = [self.permit]
        self.frames = 0
        self.refusal: str | None = None
        self._policy = ColumnPolicy(subjects, personal, registered)
        self._unproven: dict[str, str] = {}
        self._workers, self._mutex = WorkerReports(), threading.Lock()

    def open(self) -> None:
        self.record.save(self._lake.store, "started")

    def close(self, outcome: str) -> None:
        with trusted():
            self._collect_reports()
            self.record.save(self._lake.store, "refused" if self.refusal else outcome if self.frames else "failed")
        if self._unproven:
            print(self._warning(), file=sys.stderr)

    def has_read_rows(self) -> bool:
        """Whether any row has come through the gate, in this process or in a worker."""
        self._collect_reports()
        return self.tally.rows > 0

    def filter(self, frame: pd.DataFrame, lineage: Lineage) -> pd.DataFrame:
        """`frame` has a column for each subject."""
        with self._mutex, trusted():
            if self.permit.filters:
                self._check_subjects(frame, lineage)
                result = filter_frame(frame, lineage, self.permit, self.subjects, self._policy)
            else:
                result = Filtered(frame, Tally(rows=len(frame)))
            self._count(result.tally, result.unproven)
        if self._workers.in_worker:
            self._workers.send(tally=asdict(result.tally), unproven=result.unproven)
        return result.frame

    def stop(self, reason: str) -> NoReturn:
        self.refusal = self.refusal or reason
        if self._workers.in_worker:  # A pool would wait for ever for a worker that `Stopped` had ended.
            self._workers.send(refusal=reason)
            raise RuntimeError(f"The script cannot be guarded: {reason}.")
        raise Stopped(f"The script cannot be guarded: {reason}.")

    def _check_subjects(self, frame: pd.DataFrame, lineage: Lineage) -> None:
        """With another person's identifier in the subject's place, a row would be released on the wrong consent."""
        for label, origins in zip(labels_of(frame), lineage.origins, strict=True):
            if label in self.subjects and label in lineage.header and origins is not None and label not in origins:
                self.stop(f"it gives another column the label {label}, in place of the source's own")

    def _count(self, tally: Tally, unproven: dict[str, str]) -> None:
        self.frames += 1
        self.tally.add(tally)
        self._unproven |= unproven

    def _collect_reports(self) -> None:
        with self._mutex:
            for report in () if self._workers.in_worker else self._workers.receive():
                if "refusal" in report:
                    self.refusal = self.refusal or report["refusal"]
                else:
                    self._count(Tally(**report["tally"]), report["unproven"])

    def _warning(self) -> str:
        labels = sorted(self._unproven)
        listed = ", ".join(f"`{label}`" for label in labels[:_LISTED_COLUMNS])
        more = f" and {len(labels) - _LISTED_COLUMNS} more" if len(labels) > _LISTED_COLUMNS else ""
        return (
            f"Warning: Values of {listed}{more} were withheld from people whose consent is partial, because nothing "
            f"shows that they are not personal. {' '.join(sorted(set(self._unproven.values())))}"
        )
