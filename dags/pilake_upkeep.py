"""The Airflow DAG that runs `pilake maintain` every night."""

from pilake.airflow import upkeep_dag

dag = upkeep_dag(__file__, schedule="17 6 * * *")  # UTC
