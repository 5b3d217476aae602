"""The master's API server lets few requests in at once. tests/cluster/test_ui.py tries that with Airflow itself."""

import asyncio
import configparser

import pytest

from pilake.airflow.master.admission import PLACES_FOR_PEOPLE, PLACES_FOR_TASKS, Admission
from pilake.airflow.master.signals import ApiSignals
from tests.support.tools import ROOT


class Server:
    """An application that holds /api/slow until `release`, and fails at /api/fails."""

    def __init__(self):
        self.signals, self.release, self.inside = ApiSignals(), asyncio.Event(), 0
        self.admission = Admission(self.app, self.signals, lambda: None)

    async def app(self, scope, receive, send):
        body = (await receive())["body"]
        if scope["path"] == "/api/fails":
            raise RuntimeError
        if scope["path"] == "/api/slow":
            self.inside += 1
            await self.release.wait()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": body})

    def ask(self, path, method="GET", *, cut_off=False, reads=True):
        incoming, answers = asyncio.Queue(), []
        incoming.put_nowait({"type": "http.request", "body": path.encode(), "more_body": cut_off})

        async def send(message):
            answers.append(message)
            if not reads:
                await asyncio.Event().wait()

        async def request():
            await self.admission({"type": "http", "path": path, "method": method}, incoming.get, send)
            return answers[-1]["body"].decode()

        return asyncio.create_task(request())


def play(story):
    asyncio.run(asyncio.wait_for(story(Server()), 60))


def test_a_heartbeat_is_answered_while_people_wait_their_turn():
    async def story(server):
        pages = [server.ask("/api/slow") for _ in range(20)]
        assert await server.ask("/execution/x/heartbeat", "PUT") == "/execution/x/heartbeat"
        assert server.inside == PLACES_FOR_PEOPLE
        server.release.set()
        assert await asyncio.gather(*pages) == ["/api/slow"] * 20

    play(story)


@pytest.mark.parametrize("fault", [{"cut_off": True}, {"reads": False}, {"path": "/api/fails"}], ids=str)
def test_a_request_that_never_ends_well_keeps_no_place(fault):
    async def story(server):
        broken = [server.ask(**{"path": "/api/x", **fault}) for _ in range(10)]
        assert await server.ask("/api/y") == "/api/y"
        for request in broken:
            request.cancel()
        await asyncio.gather(*broken, return_exceptions=True)

    play(story)


def test_only_a_change_wakes_the_scheduler():
    async def story(server):
        await server.ask("/api/v2/dags")
        await server.ask("/execution/x/heartbeat", "PUT")
        assert not server.signals.wait_for_change(0)
        for path in ("/api/v2/dags/shop/dagRuns", "/execution/x/state"):
            await server.ask(path, "POST")
            assert [server.signals.wait_for_change(0) for _ in range(2)] == [True, False]

    play(story)


def test_the_pool_has_two_connections_for_each_request_that_is_let_in_and_one_for_the_loop():
    settings = configparser.ConfigParser()
    settings.read(ROOT / "docker/airflow.cfg")
    pool = sum(settings.getint("database", f"sql_alchemy_{name}") for name in ("pool_size", "max_overflow"))
    assert pool > 2 * (PLACES_FOR_PEOPLE + PLACES_FOR_TASKS + 1)  # The list of DAGs has one more.
