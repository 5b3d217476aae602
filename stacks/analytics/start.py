"""Prepares Superset's database and its administrator, and gives gunicorn the application."""

import os
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

HOME = Path(os.environ["SUPERSET_HOME"])


def allow_equal_names(empty):
    """On SQLite alone, Superset's migrations leave datasets' names unique, and two tiers may each have a `sales`."""
    with closing(sqlite3.connect(empty)) as database:
        [[definition]] = database.execute("SELECT sql FROM sqlite_master WHERE name = 'tables'")
        # The constraints come in another order in each build.
        database.executescript("DROP TABLE tables; " + re.sub(r",\s*UNIQUE \(table_name\)", "", definition))


def prepare_database():
    database, marker = HOME / "superset.db", HOME / f"migrated-{version('apache-superset')}"
    if not database.exists():
        shutil.copy("/opt/empty/superset.db", HOME / "new.db")
        allow_equal_names(HOME / "new.db")
        marker.touch()
        (HOME / "new.db").replace(database)
    elif not marker.exists():
        subprocess.run(["superset", "db", "upgrade"], check=True)
        subprocess.run(["superset", "init"], check=True)
        marker.touch()


def application():
    prepare_database()
    from superset.app import create_app

    app = create_app()
    with app.app_context():
        security, password = app.appbuilder.sm, os.environ["SUPERSET_PASSWORD"]
        if user := security.find_user("pilake"):
            security.reset_password(user.id, password)  # publishing logs in with it
        else:
            security.add_user("pilake", "Pilake", "Admin", "pilake@localhost", security.find_role("Admin"), password)
    return app
