import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.tools import ROOT

PAGE = (ROOT / "docs/nfe.md").read_text()
EXAMPLES = [block for block in re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL) if "connection:" not in block]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda block: next(iter(yaml.safe_load(block)["bronze"])))
def test_the_examples_that_read_files_run(project, monkeypatch, example):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    shutil.copytree(ROOT / "examples/invoices/xml", project.root / re.search(r"path: (\w[\w/]+)", example)[1])
    project.pipeline("p", example)
    [report] = project.run("p").values()
    assert report.written == (6 if "stream: items" in example else 5)
