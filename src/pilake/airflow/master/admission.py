"""Lets only a few requests into the API server at once, and keeps places apart for those of running tasks.

Airflow checks a login on its event loop, with a database connection. When other requests hold the whole pool, the loop
waits for one, and those requests wait for the loop. So the pool in docker/airflow.cfg has room for all that are let in.
"""

import asyncio
from collections import deque
from collections.abc import Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pilake.airflow.master.signals import ApiSignals

PLACES_FOR_PEOPLE = 2
PLACES_FOR_TASKS = 3
TIDY_AFTER_SECONDS = 10
_DAG_LIST = "ui/dags"  # It has one place of its own, since its query takes a quarter of PostgreSQL's memory.


class Admission:
    """An ASGI middleware. It also tells the scheduler when the server is up, and when a request may have made work."""

    def __init__(self, app: ASGIApp, signals: ApiSignals, tidy: Callable[[], None]) -> None:
        """`tidy` is called soon after a person has used the UI."""
        self._app, self._signals, self._tidy = app, signals, tidy
        self._tidy_at = 0.0
        people, tasks = asyncio.Semaphore(PLACES_FOR_PEOPLE), asyncio.Semaphore(PLACES_FOR_TASKS)
        self._places = {"api": people, "ui": people, "execution": tasks, _DAG_LIST: asyncio.Semaphore(1)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":

            async def report(message: Message) -> None:
                self._signals.set_serving(message["type"] == "lifespan.startup.complete")
                await send(message)

            return await self._app(scope, receive, report)
        path = scope["path"].removeprefix(scope.get("root_path", "")).lstrip("/")
        section = path if path == _DAG_LIST else path.partition("/")[0]
        if scope["type"] != "http" or section not in self._places:  # Files and plugins' pages need no place.
            return await self._app(scope, receive, send)
        if path.startswith("ui/") and (loop := asyncio.get_running_loop()).time() > self._tidy_at:
            self._tidy_at = loop.time() + TIDY_AFTER_SECONDS
            loop.call_at(self._tidy_at, self._tidy)
        return await self._admit(self._places[section], scope, await _read_ahead(receive), send)

    async def _admit(self, places: asyncio.Semaphore, scope: Scope, receive: Receive, send: Send) -> None:
        """The place is given up as the answer starts, so that a slow reader or a long stream holds none."""
        inside = True

        def leave() -> None:
            nonlocal inside
            if inside:
                inside = False
                places.release()

        async def answer(message: Message) -> None:
            leave()
            if message["type"] == "http.response.start" and message["status"] < 300 and _may_make_work(scope):
                self._signals.announce_change()
            await send(message)

        await places.acquire()
        try:
            await self._app(scope, receive, answer)
        finally:
            leave()


def _may_make_work(scope: Scope) -> bool:
    return scope["method"] not in ("GET", "HEAD") and not scope["path"].endswith("/heartbeat")


async def _read_ahead(receive: Receive) -> Receive:
    """Wait for the whole request first. A PC switched off in the middle of one would keep its place for ever."""
    messages = deque([await receive()])
    while messages[-1].get("more_body"):
        messages.append(await receive())

    async def again() -> Message:
        return messages.popleft() if messages else await receive()

    return again
