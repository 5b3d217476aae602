import pytest

import pilake

SHOP = """
bronze:
  orders: {source: file, path: data/orders.csv, mode: append}
silver:
  orders: {sql: "SELECT id, city, total FROM bronze.orders"}
gold:
  revenue: {sql: "SELECT city, sum(total)::BIGINT AS total FROM silver.orders GROUP BY city"}
views:
  business:
    best: {sql: FROM staging.gold_revenue ORDER BY total DESC LIMIT 1}
"""


@pytest.fixture
def shop(project):
    """A small workspace, opened as a user opens it. `project` writes its files."""
    project.write("data/orders.csv", "id,city,total\n1,Recife,10\n2,Natal,5\n3,Recife,7\n")
    project.pipeline("shop", SHOP)
    return pilake.open(project.root)
