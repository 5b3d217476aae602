"""Stops a script that opens the dataset's file with anything but a pandas reader."""

import os
import sys
from typing import Any

from pilake.privacy.script.outputs import Outputs
from pilake.privacy.script.screening import is_dataset_file
from pilake.privacy.script.script_gate import ScriptGate
from pilake.privacy.script.trust import is_trusted

_NOT_DATA = (".py", ".pyc", ".so", ".log")
_LIBRARIES = (f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", "/usr/share")


class FileAudit:
    def __init__(self, gate: ScriptGate, outputs: Outputs) -> None:
        self._gate, self._outputs = gate, outputs
        self.is_on = True  # Python has no way to remove an audit hook.

    def install(self) -> None:
        sys.addaudithook(self._audit)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        """Python calls this for every file that is opened or renamed, by whichever module."""
        if event not in ("open", "os.rename") or isinstance(args[0], int) or is_trusted() or not self.is_on:
            return
        name = os.fsdecode(args[0])
        if name.endswith(_NOT_DATA) or name.startswith(_LIBRARIES):
            return
        path = os.path.realpath(name)
        if event == "os.rename":
            self._outputs.rename_file(path, os.path.realpath(os.fsdecode(args[1])))
        elif args[2] & os.O_TRUNC:
            self._outputs.forget_file(path)
        elif args[2] & os.O_WRONLY or self._outputs.has_file(path) or os.path.isdir(path):
            return
        elif is_dataset_file(self._gate, path):
            self._gate.stop(f"it opens {os.path.basename(path)}, which holds personal data, without a pandas reader")
