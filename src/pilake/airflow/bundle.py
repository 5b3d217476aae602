"""The path by which a workspace's docker/airflow.cfg names the DAG bundle."""

from pilake.airflow.master.bundle import DeployedCode

__all__ = ["DeployedCode"]
