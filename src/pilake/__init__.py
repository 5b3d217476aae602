"""Pilake: pipeline files become Airflow DAGs that fill a Delta lakehouse."""

__version__ = "0.2.0"
