"""The path from which a workspace's plugins/pilake_lake.py imports the Lake page."""

from pilake.airflow.master.lake_page import lake_app, lake_redirect, lake_view

__all__ = ["lake_app", "lake_redirect", "lake_view"]
