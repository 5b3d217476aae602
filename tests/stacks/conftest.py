import secrets

import pytest

from tests.stacks.images import scraping_images
from tests.support.docker import Network


@pytest.fixture(scope="package")
def pc():
    """A machine with a Docker engine of its own."""
    with Network() as network:
        yield network.host("pc", scraping_images())


@pytest.fixture
def on_pc(project, pc, monkeypatch):
    """The project, on that machine. Its stacks are called PREFIX-NAME there."""
    for name, value in pc.env.items():
        monkeypatch.setenv(name, value)
    project.prefix = f"t{secrets.token_hex(4)}"
    project.settings({"PILAKE_STACK_PREFIX": project.prefix})
    yield project
    if left := pc.docker("ps", "-aq", f"--filter=name={project.prefix}").stdout.split():
        pc.docker("rm", "-f", *left, check=False)
    pc.docker("network", "rm", project.prefix, check=False)
    (project.workspace.local_dir / "stacks" / "ledger.json").unlink(missing_ok=True)  # which ends its sweeper
