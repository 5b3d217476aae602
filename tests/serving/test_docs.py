"""The examples of docs/serving.md."""

import re
import shlex
import subprocess
import sys

import pytest

from pilake.pipeline.loading import load_plan
from pilake.serving.mailing import send_report
from tests.support.tools import ROOT

PAGE = (ROOT / "docs/serving.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_pipeline_and_the_queries(shop, mailbox):
    shop.pipeline("targets", blocks("yaml")[0])
    shop.settings(mailbox.setting)
    shop.run("shop")
    shop.run("targets")
    assert shop.rows("FROM application.large_targets") == [("Sul", 2000)]
    send_report(shop.workspace, load_plan(shop.workspace), "targets", "test")
    assert "Total: 2,000" in mailbox[0].get_body("plain").get_content()
    queries = re.findall(r"^pilake (sql .*)$", PAGE, re.MULTILINE)
    assert len(queries) == 2 and all("4110.55" in shop.cli(*shlex.split(q), check=True).stdout for q in queries)


@pytest.mark.parametrize("library", ["deltalake", "polars"])
def test_pandas_and_polars_open_a_gold_table(shop, library):
    shop.run("shop")
    code = next(block for block in blocks("python") if library in block) + "print(revenue['orders'].sum())"
    done = subprocess.run([sys.executable, "-c", code], cwd=shop.root, capture_output=True, text=True)
    assert done.stdout == "59\n", done.stderr


@pytest.mark.long
def test_spark_opens_a_gold_table(spark_project, shop):
    shop.run("shop")
    code = next(block for block in blocks("python") if "spark" in block).replace('"lake/', f'"{shop.root}/lake/')
    shop.write(
        "spark_jobs/read.py",
        f"def transform(spark):\n    exec({code!r}, names := locals())\n    return names['revenue']\n",
    )
    shop.pipeline("read", {"gold": {"copy": {"spark_job": "read.py"}}})
    shop.run("read")
    assert shop.rows("SELECT sum(orders) FROM gold.copy") == [(59,)]
