"""The lines of each sale that the tax authority accepted, and that was not cancelled afterwards."""

from pyspark.sql import Window
from pyspark.sql import functions as F


def transform(spark, grocer_invoices, grocer_items, grocer_events):
    # A receipt may have been saved twice, so only the copy that arrived last counts.
    last_first = Window.partitionBy("chnfe").orderBy(F.desc("_load_id"), F.desc("_row"))
    sales = (
        grocer_invoices.where("tpamb = '1' AND cstat IN ('100', '120', '150')")  # real, and authorised
        .where("tpnf = '1' AND coalesce(finnfe, '1') <> '4'")  # outbound, and not a return
        .withColumn("copy", F.row_number().over(last_first))
        .where("copy = 1")
        .select("invoice_id", "chnfe", "demi")
    )
    cancelled = grocer_events.where(
        "tpamb = '1' AND tpevento IN ('110111', '110112') AND cstat IN ('135', '136', '155')"
    )
    return (
        sales.join(cancelled.select("chnfe"), "chnfe", "left_anti")
        .join(grocer_items.drop("chnfe"), "invoice_id")
        .selectExpr(
            "chnfe AS receipt",
            "nitem AS line",
            "demi AS day",
            "xprod AS product",
            "qcom AS quantity",
            "CAST(vprod - coalesce(vdesc, 0) AS DECIMAL(15, 2)) AS total",
        )
    )
