"""An existing pandas script, run behind the privacy gate."""

from dataclasses import dataclass
from pathlib import Path

from pilake.privacy.script import running
from pilake.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class Withheld:
    rows_read: int
    rows: int
    rows_without_identifier: int  # Their identifier is masked, invalid or missing.
    values: int


class GatedScript:
    """`frame` is the script's variable that holds the dataset, and `subject` the columns that identify the person."""

    def __init__(
        self, workspace: Workspace, path: Path, *, frame: str, dataset: str, purpose: str, subject: list[str]
    ) -> None:
        self._workspace, self._path = workspace, path
        self._tree, self._arguments = running.prepare(workspace, path, frame, dataset, purpose, subject)

    def text(self) -> str:
        """The script with the gate's calls added."""
        return running.show(self._workspace, self._tree, self._arguments)

    def run(self, arguments: list[str]) -> Withheld:
        gate = running.run_script(self._workspace, self._path, self._tree, self._arguments, arguments)
        return Withheld(
            rows_read=gate.tally.rows,
            rows=gate.tally.withheld,
            rows_without_identifier=gate.tally.bad_identifier,
            values=gate.record.values_withheld,
        )
