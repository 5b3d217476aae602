"""Each product's latest price, beside the lowest and highest seen so far."""

from pyspark.sql import functions as F


def transform(spark, prices):
    summary = prices.groupBy("sku").agg(
        F.max_by("name", "scraped_at").alias("name"),
        F.max_by("price", "scraped_at").alias("latest"),
        F.min("price").alias("lowest"),
        F.max("price").alias("highest"),
        F.count("price").alias("observations"),
    )
    return summary.withColumn("buy_now", F.coalesce(F.col("latest") == F.col("lowest"), F.lit(False)))
