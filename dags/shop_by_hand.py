"""Pilake's operator in a hand-written DAG: refresh the shop's sales, then run a task of your own."""

from airflow.sdk import DAG, task

from pilake.airflow import TableOperator

with DAG("shop_by_hand", description="An example of TableOperator", max_active_runs=1, tags={"example"}):
    landed = TableOperator(table="bronze.orders", workspace=__file__)
    cleaned = TableOperator(table="silver.orders", workspace=__file__)

    @task
    def announce(counts):
        print(f"{counts['written']} orders were added or changed, and {counts['rejected']} were rejected.")

    landed >> cleaned
    announce(cleaned.output)
