"""The summaries of a large lake, as copies of those that a real run of the shop example left."""

import json

from pilake.lake.summaries import summary_key

SHOP = ("bronze.orders", "bronze.stores", "silver.orders", "silver.stores", "gold.revenue")


def multiply_shop(store, tables):
    for name in SHOP:
        facts = json.loads(store.get(summary_key(name)))
        for number in range(1, tables // len(SHOP)):
            table = f"{name}_{number}"
            own = {"table": table, "step": table, "pipeline": f"shop_{number}"}
            inputs = [f"{source}_{number}" for source in facts["inputs"]]
            store.put(summary_key(table), json.dumps({**facts, **own, "inputs": inputs}).encode())
