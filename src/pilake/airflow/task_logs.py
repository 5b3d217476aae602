"""The path by which a workspace's docker/airflow.cfg names the logging configuration."""

from pilake.airflow.master.task_logs import LOGGING

__all__ = ["LOGGING"]
