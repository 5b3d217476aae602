"""Shows mistakes in pipeline files as an Airflow import error.

This is a file apart, because Airflow stops scheduling every DAG of a file that has an import error.
"""

from pilake.airflow import raise_mistakes

raise_mistakes(__file__)
