"""The Lake page's content. test_in_airflow.py has it in a browser."""

import itertools
import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st

from pilake.serving.lineage import HEIGHT, all_pictures, picture_of
from pilake.serving.page import LakePage
from tests.serving.helpers import add_order


def test_the_page_follows_runs_and_keeps_check_results_through_one_with_nothing_new(any_lake, shop):
    page = LakePage(shop.workspace)
    assert "No tables yet" in page.html()[1]
    shop.run("shop")
    shop.run("shop")
    assert "1 of 2 failed" in page.html()[1] and ">59<" in page.html()[1]
    add_order(shop, 61, "1.00")
    shop.run("shop")
    assert ">59<" not in page.html()[1] and ">61<" in page.html()[1]
    assert page.html("../_pilake")[0] == 404


def test_a_damaged_summary_is_named_and_the_rest_is_shown(shop):
    shop.run("shop")
    shop.write("lake/_summaries/gold.revenue.json", '{"table": "gold.rev')
    status, html = LakePage(shop.workspace).html()
    assert status == 200 and "_summaries/gold.revenue.json" in html and "?table=silver.orders" in html


def test_a_lake_that_refuses_the_key_gives_a_message(project, minio):
    project.settings({**minio.new_lake(), "AWS_SECRET_ACCESS_KEY": "not-the-secret"})
    status, html = LakePage(project.workspace).html()
    assert status == 503 and "refused access" in html and "not-the-secret" not in html


def test_the_page_imports_no_data_library_and_the_plugin_nothing_until_it_is_asked(shop):
    shop.run("shop")
    script = """
import sys
from pilake.airflow.lake_page import lake_app
lake_app('.')
assert not {'fastapi', 'obstore', 'jinja2'} & set(sys.modules)
from pilake.serving.page import LakePage
from pilake.workspace import Workspace
page = LakePage(Workspace('.'))
assert page.html()[0] == page.html('gold.revenue')[0] == 200
print(sorted({'pyarrow', 'duckdb', 'deltalake', 'pyspark', 'pandas'} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=shop.root, capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr


NAMES = st.sampled_from([f"silver.{'t' * 3 * number}{number}" for number in range(14)])


@given(st.dictionaries(NAMES, st.lists(NAMES, unique=True, max_size=4), min_size=1))
def test_any_lineage_is_drawn_whole_with_no_boxes_overlapping(reads):
    pictures = all_pictures(reads)
    joined = {
        name for reader, inputs in reads.items() for source in inputs if source != reader for name in (reader, source)
    }
    assert sorted(box.name for picture in pictures for box in picture.boxes) == sorted(joined)
    for picture in (*pictures, picture_of(min(reads), reads)):
        assert all(
            box.x + box.width <= picture.width + 0.01 and box.y + HEIGHT <= picture.height for box in picture.boxes
        )
        for one, other in itertools.combinations(picture.boxes, 2):
            assert one.x != other.x or abs(one.y - other.y) >= HEIGHT
