"""A workspace in a temporary folder, driven as a user would drive it."""

import os
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

import yaml

from pilake.lake.catalog import Lake
from pilake.lake.query import define_tables
from pilake.lake.scratch import scratch_folder
from pilake.lake.session import Session
from pilake.pipeline.plan import load_plan
from pilake.privacy.policy import ConsentPolicy
from pilake.runner.context import Run
from pilake.runner.local import run_steps
from pilake.workspace import Workspace


class Project:
    def __init__(self, root):
        self.root = Path(root)
        (self.root / "dags" / "pipelines").mkdir(parents=True, exist_ok=True)
        self.options = {}  # passed to every Run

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
        plan = load_plan(self.workspace)
        run = Run(
            policy=ConsentPolicy(),
            workspace=self.workspace,
            plan=plan,
            **{"id": uuid.uuid4().hex, **self.options, **options},
        )
        reports = {}
        steps = [step for step in plan.ordered(name) if only is None or step.table in only]
        for error in run_steps(run, steps, reports).values():
            raise error
        return reports

    def arrow(self, query):
        with scratch_folder(self.workspace) as scratch, Session(self.lake, scratch) as session:
            define_tables(session, query)
            return session.stream(query).read_all()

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
