"""Turns `R$ 1.234,56` into a number. A product that is out of stock has no price."""

from pyspark.sql import functions as F


def transform(spark, wish_list):
    digits = F.translate(F.regexp_replace("price", "[^0-9,]", ""), ",", ".")
    return wish_list.select("sku", "name", digits.cast("decimal(12, 2)").alias("price"), "scraped_at")
