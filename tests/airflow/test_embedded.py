import re

import pytest

from pilake.cli.template import write_workspace
from tests.support.airflow import AirflowApi
from tests.support.tools import free_port, listening, running, wait_for

pytestmark = pytest.mark.slow


def test_a_run_through_embedded_airflow_shows_in_the_ui_which_runs_the_hand_written_dag(project, tmp_path):
    write_workspace(project.root, examples=True)
    done = project.cli("run", "shop", "--airflow", check=True)
    assert re.search(r"silver\.orders +60 +59 +1 ", done.stdout)
    assert project.rows("SELECT sum(orders) FROM gold.revenue") == [(59,)]

    project.write(
        "examples/shop/orders/new.csv", "id,store_id,ordered_on,product,quantity,unit_price\n61,1,2026-04-01,x,1,2.00\n"
    )
    port, log = free_port(), tmp_path / "ui.log"
    with running(
        project.command("ui", "--port", port), log, lambda: "password" in log.read_text(), 300, cwd=project.root
    ) as ui:
        api = AirflowApi(f"http://127.0.0.1:{port}", re.search(r"password (\S+)\)", log.read_text())[1])
        assert api.first_run("shop")["state"] == "success"
        api.trigger("shop_by_hand")
        assert api.first_run("shop_by_hand")["state"] == "success"
        ui.terminate()
        ui.wait(120)
        wait_for(lambda: not listening(port), "the UI to stop")
    assert project.rows("SELECT count(*) FROM silver.orders") == [(60,)]
