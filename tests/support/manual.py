"""The commands of docs/cluster.md, read from the page, and a terminal to type them into."""

import os
import re
import sys

from tests.support.tools import ROOT

PAGE = ROOT / "docs/cluster.md"


def sections():
    """The text under each heading. A step goes by its number."""
    parts = [part.partition("\n") for part in re.split(r"(?m)^## ", PAGE.read_text())[1:]]
    return {int(title[0]) if title[0].isdigit() else title: text for title, _, text in parts}


def blocks(section, language="sh"):
    """The lines of each block of code in a section."""
    return [block.splitlines() for block in re.findall(rf"(?s)```{language}\n(.*?)```", sections()[section])]


def commands(section):
    return [line for block in blocks(section) for line in block]


class Terminal:
    """A shell on a test host, in which `pilake` is the package's. `printed` has the output of each command."""

    def __init__(self, host, home, env):
        self._host, self._folder, self.printed = host, home, {}
        program = home / "venv/bin/pilake"
        program.parent.mkdir(parents=True)
        program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m pilake "$@"\n')
        program.chmod(0o755)
        self._env = {**env, "PATH": f"{program.parent}{os.pathsep}{host.env['PATH']}"}

    def type(self, command):
        """Run a line, which must succeed. A `cd` lasts."""
        done = self._host.run("sh", "-ec", f"{command}\npwd", cwd=self._folder, env=self._env)
        self.printed[command.partition("#")[0].strip()], _, self._folder = done.stdout[:-1].rpartition("\n")
