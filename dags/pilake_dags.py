"""One Airflow DAG for each file in pipelines/."""

from pilake.airflow import pipeline_dags

globals().update({f"dag_{name}": dag for name, dag in pipeline_dags(__file__).items()})
