"""Builds Airflow's API server for a small board. It runs in that server's own process, after the fork."""

import ctypes
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from airflow import settings
from fastapi import APIRouter, FastAPI
from sqlalchemy.util import LRUCache

from pilake.airflow.master.admission import Admission
from pilake.airflow.master.signals import api_signals

# SQLAlchemy keeps 500 compiled queries, and those behind the UI's lists take up to some MiB each.
COMPILED_QUERIES = 40


def build(create_app: Callable[..., FastAPI], apps: str = "all") -> FastAPI:
    with _keeping_one_copy_of_each_route():
        app = create_app(apps=apps)
    app.add_middleware(Admission, signals=api_signals, tidy=give_back_memory)
    if settings.engine:
        settings.engine.update_execution_options(compiled_cache=LRUCache(COMPILED_QUERIES))
    give_back_memory()
    gc.freeze()
    return app


def give_back_memory() -> None:
    """A page of the UI leaves garbage behind, and the DAG processor needs that room for the next deployment."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def _keeping_one_copy_of_each_route() -> Iterator[None]:
    """FastAPI builds a router's routes anew in each router that includes it, and Airflow nests them four deep."""
    include = APIRouter.include_router

    def move(parent: APIRouter, router: APIRouter, **options: Any) -> None:
        include(parent, router, **options)
        if all(getattr(route, "endpoint", move).__module__.startswith("airflow.") for route in router.routes):
            router.routes.clear()

    APIRouter.include_router = move  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        APIRouter.include_router = include  # type: ignore[method-assign]
