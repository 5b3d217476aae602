import pickle

import pytest

import pilake
from pilake.runner.step import run_step


def count(shop, table):
    return shop.table(table).to_arrow().num_rows


def test_a_run_gives_a_report_for_each_table_in_order(shop):
    reports = shop.run("shop")
    figures = [(name, report.written, report.changed) for name, report in reports.items()]
    assert figures == [("bronze.orders", 3, True), ("silver.orders", 3, True), ("gold.revenue", 2, True)]


def test_a_run_with_the_same_id_does_not_append_again(shop):
    for run_id, rows in (("monday", 3), ("monday", 3), ("tuesday", 6), (None, 9), (None, 12)):
        shop.run("shop", run_id=run_id, tables=["bronze.orders"])
        assert count(shop, "bronze.orders") == rows


def test_a_run_after_an_interrupted_one_does_not_append_again(shop, monkeypatch):
    def interrupted(run, step, report):
        if step.layer == "silver":
            raise KeyboardInterrupt
        return run_step(run, step, report)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("pilake.project.table_run.run_step", interrupted)
        shop.run("shop")
    shop.run("shop")
    assert count(shop, "silver.orders") == 3


def test_chosen_tables_run_in_the_pipeline_s_order_and_can_be_rebuilt(shop):
    assert list(shop.run("shop", tables=["silver.orders", "bronze.orders"])) == ["bronze.orders", "silver.orders"]
    assert list(shop.run("shop", tables="bronze.orders")) == ["bronze.orders"]
    assert count(shop, "bronze.orders") == 6
    shop.run("shop", tables=["bronze.orders"], rebuild=True)
    assert count(shop, "bronze.orders") == 3


def test_a_failed_run_raises_after_the_other_tables_and_keeps_their_reports(shop, project):
    shop.run("shop")
    tables = {
        "checked": {"sql": "FROM silver.orders", "checks": [{"name": "large", "condition": "total > 6"}]},
        "after": {"sql": "FROM gold.checked"},
        "last": {"sql": "FROM gold.after"},
        "wrong": {"sql": "SELECT nothing FROM silver.orders"},
        "fine": {"sql": "FROM silver.orders"},
    }
    project.pipeline("p", {"gold": tables})
    with pytest.raises(pilake.PilakeError, match="large") as raised:
        shop.run("p")
    error = pickle.loads(pickle.dumps(raised.value))  # A process pool hands it over in this way.
    assert not error.retryable
    assert list(error.failures) == ["gold.checked", "gold.wrong"] and "nothing" in error.failures["gold.wrong"]
    assert set(error.reports) == {"gold.checked", "gold.wrong", "gold.fine"}
    assert error.reports["gold.fine"].written == count(shop, "gold.fine") == 3
    assert error.__notes__ == [f"Also failed: {error.failures['gold.wrong']}", "Not run: gold.after, gold.last."]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("shpo", {}, "There is no dags/pipelines/shpo.yml. Did you mean `shop`"),
        ("silver.order+", {}, "No pipeline writes silver.order. Did you mean `silver.orders`"),
        ("shop", {"date": "01/11/2026"}, "is not a date"),
        ("shop", {"params": {"region": "Sul"}}, "no parameter `region`"),
        ("shop", {"tables": ["silver.order"]}, "does not write silver.order. Did you mean `silver.orders`"),
        ("shop", {"run_id": ""}, "run id '' cannot be used"),
        ("shop", {"run_id": 7}, "run id 7 cannot be used"),
    ],
)
def test_a_wrong_argument_is_explained_and_nothing_runs(shop, project, name, options, message):
    with pytest.raises(pilake.PilakeError, match=message):
        shop.run(name, **options)
    assert project.lake.names() == []


def test_a_failure_to_publish_is_only_a_warning(shop, monkeypatch, capsys):
    monkeypatch.setattr("pilake.serving.publish.publish", lambda *_: {}["datasets"])
    assert shop.run("shop")["gold.revenue"].written == 2
    assert "Warning: Publishing failed. Unexpected KeyError: 'datasets'" in capsys.readouterr().err
