"""Tables that the last release's own code patched wrongly are put right at their next run."""

import pytest

from pilake.errors import PilakeError
from tests.privacy.people import as_csv, erase
from tests.privacy.queries import CUSTOMERS, NAMES
from tests.privacy.shop import ORDERS_WITH_NAMES, Shop
from tests.privacy.test_erasure import traces
from tests.support.engines import Engine, parquet
from tests.support.packages import released

pytestmark = pytest.mark.slow

# Four orders, so that each order's id is some customer's id too.
ORDERS = [{"id": n, "customer_id": (n + 1) % 4 + 1, "total": n} for n in range(1, 5)]


class OldShop(Shop):
    def __init__(self, project):
        self.engine, self.project = Engine("duckdb", project), project
        project.write("purposes.csv", "dataset,purpose,basis\ncustomers,study,consent\n")
        consents = [(person, "study", "*", "2024-01-01", "") for person in NAMES]
        project.write("consents.csv", as_csv("subject,purpose,attributes,granted_at,revoked_at", consents))
        project.write("customers/1.parquet", parquet(CUSTOMERS))
        project.write("orders/1.parquet", parquet(ORDERS))
        for kind in ("purposes", "consents"):
            self.release("privacy", "import", kind, f"{kind}.csv")

    def release(self, *arguments):
        self.project.cli(*arguments, env={"PYTHONPATH": str(released())}, check=True)


def test_the_wrong_persons_rows_come_back_and_the_right_ones_go(project):
    shop = OldShop(project)
    tables = {
        "t": shop.table(ORDERS_WITH_NAMES, incremental=["bronze.orders"], write="upsert", key="id"),
        "h": shop.table(ORDERS_WITH_NAMES, write="history", key="id", max_deletes=1, deletes="keep"),
        "a": shop.table(ORDERS_WITH_NAMES.replace("o.customer_id, ", ""), write="append"),
        "right": shop.table("SELECT id, nome FROM bronze.customers", write="history", key="id"),
    }
    gold = {"g": {"sql": "SELECT nome FROM silver.t"}}
    shop.declare(gold, **tables)
    shop.release("run", "shop")
    shop.release("privacy", "revoke", "2")
    shop.release("privacy", "erase", "1", "--yes")
    shop.release("run", "shop")
    assert shop.rows("nome") == [("Ana",), ("Bia",)]
    assert "Caio" not in str(shop.export(1))
    right = shop.rows("*", "silver.right")

    with pytest.raises(PilakeError, match=r"silver.t was built before.*upgrade"):
        shop.run(only=["gold.g"])
    with pytest.raises(PilakeError, match=r"silver.a may hold data.*pilake rebuild silver.a --yes"):
        shop.run()
    shop.run(only=["silver.a"], rebuild=True)
    for table in ("silver.t", "silver.h", "silver.a", "gold.g"):
        assert shop.rows("nome", table) == [("Caio",), ("Davi",)], table
    assert shop.rows("*", "silver.right") == right
    assert not shop.run()["silver.t"].changed

    assert traces(project, ["Ana"])  # She is in earlier versions, until the erasure is repeated.
    erase(project, "1")
    assert traces(project, ["Ana"]) == set()


def test_a_repeated_erasure_needs_no_run_first_and_a_relabelled_name_is_taken_back(project):
    shop = OldShop(project)
    shop.declare(
        t=shop.table(ORDERS_WITH_NAMES, incremental=["bronze.orders"], write="append"),
        c=shop.table("SELECT * FROM bronze.customers", incremental=True, write="append"),
    )
    shop.release("privacy", "revoke", "5", "--attributes", "nome")
    shop.release("run", "shop")
    project.write("customers/2.parquet", parquet([{"id": 5, "Nome completo": "Evangelina"}]))
    shop.release("run", "shop")
    shop.release("privacy", "erase", "1", "--yes")
    assert ("Ana",) in shop.rows("nome") and ("Evangelina",) in shop.rows("nome_completo", "silver.c")

    erase(project, "1")
    assert (shop.rows("nome"), traces(project, ["Ana"])) == ([("Bia",), ("Caio",), ("Davi",)], set())
    shop.run()
    assert shop.rows("nome, nome_completo", "silver.c WHERE id = 5") == [(None, None)] * 2
