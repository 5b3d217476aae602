"""Superset's settings. Its state is one SQLite file in SUPERSET_HOME, and it caches no query."""

import os

from sqlalchemy.dialects import registry

# As a driver of DuckDB, the lake gets Superset's own parser, time grains and types for that engine.
registry.register("duckdb.pilake", "lake_dialect", "LakeDialect")

SQLALCHEMY_DATABASE_URI = f"sqlite:///{os.environ['SUPERSET_HOME']}/superset.db?check_same_thread=false&timeout=60"
SESSION_COOKIE_NAME = "superset_session"  # browsers share cookies between the ports of one host
LOG_LEVEL = "WARNING"
SQLLAB_TIMEOUT = SUPERSET_WEBSERVER_TIMEOUT = 300

# The browser loads nothing from elsewhere, which also stops Superset's usage pixel. Map charts need their tiles here.
TALISMAN_CONFIG = {
    "content_security_policy": {
        "base-uri": ["'self'"],
        "default-src": ["'self'"],
        "img-src": ["'self'", "blob:", "data:"],
        "worker-src": ["'self'", "blob:"],
        "connect-src": ["'self'"],
        "object-src": "'none'",
        "style-src": ["'self'", "'unsafe-inline'"],
        "script-src": ["'self'", "'strict-dynamic'"],
    },
    "content_security_policy_nonce_in": ["script-src"],
    "force_https": False,
    "session_cookie_secure": False,
}
