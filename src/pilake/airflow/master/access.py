"""What Airflow on the master has to do with the keys of workers and laptops.

A task's token cannot be revoked, renews itself, and reads every connection. A PC may also have seen the tokens of other
tasks in the queue. So the tasks' API wants a worker's own key as well. Airflow's client cannot be given a header, so
that key is part of the API's address.
"""

import re
from pathlib import Path
from typing import Any

from pilake.cluster.members import Members
from pilake.settings import environment

_TASKS_API = re.compile(r"/execution(/pc/(?P<key>\w+))?(/|$)")


class WorkersOnly:
    """ASGI middleware. While workers of an older release may be left, `keyless` lets their calls through."""

    def __init__(self, app: Any, members: Members, keyless: bool) -> None:
        self._app, self._members, self._keyless = app, members, keyless

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if admitted := self._admitted(scope):
            await self._app(admitted, receive, send)
            return
        await send({"type": "http.response.start", "status": 403, "headers": [(b"content-type", b"application/json")]})
        await send({"type": "http.response.body", "body": b'{"detail": "This PC is not a worker of this master."}'})

    def _admitted(self, scope: Any) -> Any:
        """The request as Airflow is to see it, or None."""
        if scope["type"] != "http":
            return scope
        # Behind a proxy, Airflow's base_url has a path, which Starlette takes off before it routes.
        whole, root = scope["path"], scope.get("root_path", "")
        if not (call := _TASKS_API.match(whole) or _TASKS_API.match(whole.removeprefix(root))):
            return scope
        if not (key := call["key"]):
            return scope if self._keyless else None
        if not (member := self._members.holder(key, "tasks")) or member.kind != "worker":
            return None
        path, raw = scope["path"].replace(f"/pc/{key}", "", 1), scope["raw_path"].replace(f"/pc/{key}".encode(), b"", 1)
        return {**scope, "path": path, "raw_path": raw}


def admit_only_workers() -> None:
    """Call this before the API server starts."""
    from airflow.api_fastapi import app as server

    if not environment.master_access_key:  # `pilake master up` always gives one, so this Airflow has no workers.
        return
    members = Members(Path(environment.local_dir), environment.master_access_key)
    create = server.create_app

    def create_app(apps: str = "all") -> Any:
        app = create(apps)
        app.add_middleware(WorkersOnly, members=members, keyless=bool(environment.master_shared_key))
        return app

    server.create_app = create_app


def token_for(name: str) -> str:
    """A short-lived login that may start runs, which Airflow records under this name."""
    from airflow.api_fastapi.auth.tokens import JWTGenerator, get_signing_args
    from airflow.configuration import conf

    audience = conf.get("api_auth", "jwt_audience", fallback="apache-airflow")
    signer = JWTGenerator(**get_signing_args(), valid_for=300, audience=audience)
    return signer.generate({"sub": name, "role": "USER"})
