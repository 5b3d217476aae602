import threading

import pytest

from pilake.cluster.client import MasterClient
from pilake.cluster.code import Shelf
from pilake.cluster.gateway import Gateway
from tests.cluster.loopback import master  # noqa: F401
from tests.support.cluster import cluster  # noqa: F401

KEY = "a-cluster-key"


@pytest.fixture
def gateway(tmp_path):
    """The real gateway on loopback, with `client` and `settings` added."""
    (tmp_path / "shared" / "code").mkdir(parents=True)
    Shelf(tmp_path / "shared").add(b"code")
    with Gateway(("127.0.0.1", 0), tmp_path / "shared", KEY) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.settings = {"PILAKE_GATEWAY_URL": f"http://127.0.0.1:{server.server_port}", "PILAKE_CLUSTER_KEY": KEY}
        server.client = MasterClient(server.settings)
        yield server
        server.shutdown()
