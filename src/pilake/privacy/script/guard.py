"""The object that an instrumented script calls, under the name `_pilake`.

Users keep the scripts that `--show` prints. So `start`, its arguments, and the methods `read`, `frame`, `built`,
`plain` and `feeding` must keep their names and meanings.
"""

import ast
import atexit
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

import pandas as pd

from pilake.lake.catalog import Lake
from pilake.privacy.script.data_flow import DataFlow
from pilake.privacy.script.file_audit import FileAudit
from pilake.privacy.script.frame_filter import holds_cpfs
from pilake.privacy.script.outputs import Outputs
from pilake.privacy.script.pandas_hooks import PandasHooks
from pilake.privacy.script.recognition import names_people
from pilake.privacy.script.record_lineage import lines_with_own_keys
from pilake.privacy.script.requirements import Lineage, labels_of, own_lineage, unknown_lineage
from pilake.privacy.script.screening import Source, screen
from pilake.privacy.script.script_gate import ScriptGate
from pilake.privacy.script.trust import trusting
from pilake.workspace import Workspace


class Guard:
    def __init__(self, gate: ScriptGate) -> None:
        self._gate = gate
        self._outputs = Outputs()
        self._audit = FileAudit(gate, self._outputs)
        self._dataset_lines: set[int] = set()  # A frame with the subject has been built on each of these lines.
        self._proven_lines: dict[str, frozenset[int]] = {}

    def install(self) -> None:
        self._gate.open()
        PandasHooks(self._gate, self._outputs).install()
        self._audit.install()

    def finish(self, outcome: str) -> None:
        self._audit.is_on = False
        self._gate.close(outcome)

    def read(self, value: Any) -> Any:
        """Filters what a call returned, if it has the subject column. A lookup table passes."""
        return self._screen(value, sys._getframe(1))

    def frame(self, value: Any) -> Any:
        """Does as `read` for the frame that the user named, which must be the dataset unless it is plainly not."""
        value = self._screen(value, sys._getframe(1))
        if isinstance(value, pd.DataFrame) and len(value) and not self._gate.has_read_rows():
            personal, subjects = self._gate.personal, self._gate.subjects
            if personal is None or set(labels_of(value)) & set(personal):
                self._gate.stop(f"its frame has no column {' and '.join(subjects)}, so its rows name nobody")
        return value

    def built(self, value: Any, line: int, is_named: bool) -> Any:
        """Screens a frame that the script made from values of unknown source.

        Until something has been read, the dataset may be coming in here. After that, such a frame is taken to be
        made from filtered data, unless this same line has brought the dataset in before.
        """
        if not (isinstance(value, pd.DataFrame) and len(value)):
            return value
        if self._gate.has_read_rows() and line not in self._dataset_lines:
            return value
        if set(labels_of(value)) & set(self._gate.subjects):
            self._dataset_lines.add(line)
        if is_named or line in self._dataset_lines or holds_cpfs(value):
            return self._screen(value, sys._getframe(1))
        return value

    def plain(self, value: Any) -> Any:
        """Checks parsed JSON and the like that the script uses outside a frame. It must not be the dataset."""
        if isinstance(value, pd.DataFrame):  # An unpickled frame has the labels that were stored with it.
            return screen(self._gate, value, Source(lambda frame, _: own_lineage(frame)))
        if names_people(value, self._gate.subjects):
            self._gate.stop("it uses records of people outside a DataFrame")
        return value

    def feeding(self, opener: Callable[..., Any]) -> Callable[..., Any]:
        """Lets a function open the dataset's file, because the file goes only into a guarded call."""
        return trusting(opener)

    def _screen(self, value: Any, caller: FrameType) -> Any:
        path, line = caller.f_code.co_filename, caller.f_lineno
        return screen(self._gate, value, Source(lambda frame, _: self._lineage(frame, path, line)))

    def _lineage(self, frame: pd.DataFrame, path: str, line: int) -> Lineage:
        """The proof is sought in the running file, so that it holds for a script that an earlier release showed."""
        if path not in self._proven_lines:
            self._proven_lines[path] = frozenset()
            with suppress(OSError, SyntaxError):
                self._proven_lines[path] = lines_with_own_keys(DataFlow(ast.parse(Path(path).read_bytes())))
        return own_lineage(frame, per_record=True) if line in self._proven_lines[path] else unknown_lineage(frame)


def start(*, workspace: str, **arguments: Any) -> Guard:
    """The first statement of an instrumented script that is run by itself."""
    guard = Guard(ScriptGate(Lake(Workspace(workspace)), **arguments))
    guard.install()
    atexit.register(guard.finish, "done")
    return guard
