"""How much of each product was sold, and for how much."""

from pyspark.sql import functions as F


def transform(spark, sold_items):
    return sold_items.groupBy("product").agg(
        F.count_distinct("receipt").alias("receipts"),
        F.sum("quantity").cast("decimal(18, 3)").alias("quantity"),
        F.sum("total").cast("decimal(18, 2)").alias("revenue"),
    )
