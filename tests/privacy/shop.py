"""A workspace with the customers and orders of `queries`, and the consent of every customer."""

from pilake.privacy.erasure import request_run
from pilake.privacy.export import export
from tests.privacy.people import consent, person, register
from tests.privacy.queries import CUSTOMERS, NAMES, ORDERS, in_order
from tests.support.engines import parquet

ORDERS_WITH_NAMES = (
    "SELECT o.id, o.customer_id, c.nome, c.email, o.total "
    "FROM bronze.orders o JOIN bronze.customers c ON c.id = o.customer_id"
)


class Shop:
    def __init__(self, engine):
        self.engine, self.project = engine, engine.project
        register(self.project, "purposes", ("customers", "study", "consent"))
        consent(self.project, *NAMES)
        self.project.write("customers/1.parquet", parquet(CUSTOMERS))
        self.project.write("orders/1.parquet", parquet(ORDERS))

    def table(self, sql, **keys):
        return self.engine.table(sql, purpose="study", **keys)

    def declare(self, gold=None, mode="incremental", **silver):
        personal = {"subject": "id", "columns": ["nome", "email"]}
        bronze = {
            "customers": {"source": "file", "path": "customers/*.parquet", "mode": mode, "personal": personal},
            "orders": {"source": "file", "path": "orders/*.parquet", "mode": "incremental"},
        }
        self.project.pipeline("shop", {"bronze": bronze, "silver": silver, "gold": gold or {}})

    def run(self, **options):
        return self.project.run("shop", **options)

    def rows(self, columns, table="silver.t"):
        return in_order(self.project.rows(f"SELECT {columns} FROM {table}"))

    def export(self, subject):
        return export(request_run(self.project.workspace), person(self.project, str(subject)))
