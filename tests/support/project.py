"""A workspace in a temporary folder, driven as a user would drive it."""

import os
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

import yaml

import pilake
from pilake.lake.catalog import Lake
from pilake.workspace import Workspace


class Project:
    def __init__(self, root):
        self.root = Path(root)
        (self.root / "dags" / "pipelines").mkdir(parents=True, exist_ok=True)
        self.options = {}  # given to every run

    @property
    def workspace(self):
        return Workspace(self.root)

    @property
    def lake(self):
        return Lake(self.workspace)

    def write(self, path, content):
        target = self.root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content if isinstance(content, bytes) else content.encode())
        return target

    def settings(self, values):
        """Add to .env."""
        with (self.root / ".env").open("a") as file:
            file.writelines(f"{name}='{value}'\n" for name, value in values.items())

    def pipeline(self, name, content):
        """Write a pipeline file from YAML text or a dict."""
        text = (
            textwrap.dedent(content).lstrip("\n")
            if isinstance(content, str)
            else yaml.safe_dump(content, sort_keys=False)
        )
        return self.write(f"dags/pipelines/{name}.yml", text)

    def run(self, name, only=None, **options):
        """Run a pipeline, or some of its tables, in this process. Gives the reports, or raises the first error."""
        options = {"id": uuid.uuid4().hex, **self.options, **options}
        project = pilake.open(self.root)
        project._spark = options.pop("spark", None)
        return project.run(name, run_id=options.pop("id"), tables=only, **options)

    def arrow(self, query):
        return pilake.open(self.root).sql(query).to_arrow()

    def sql(self, query):
        return self.arrow(query).to_pylist()

    def rows(self, query):
        """A query's rows as tuples."""
        return list(zip(*(column.to_pylist() for column in self.arrow(query).columns), strict=True))

    def command(self, *args):
        return [sys.executable, "-m", "pilake", *map(str, args)]

    def cli(self, *args, env=None, check=False):
        """Run the real command in a process of its own."""
        done = subprocess.run(
            self.command(*args), cwd=self.root, env={**os.environ, **(env or {})}, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done
