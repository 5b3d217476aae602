"""Adds the Lake page to Airflow's UI."""

from pathlib import Path

from airflow.plugins_manager import AirflowPlugin

from pilake.airflow.lake_page import lake_app, lake_redirect, lake_view


class LakePlugin(AirflowPlugin):
    name = "pilake"
    fastapi_apps = [lake_app(Path(__file__).parents[1])]
    fastapi_root_middlewares = [lake_redirect()]
    external_views = [lake_view()]
