"""The Lake page as an Airflow plugin. Every Airflow process loads plugins, so the app is built at its first request."""

from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

_ICON = (
    "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 24 24' fill='none' stroke='{}' stroke-width='2' "
    "stroke-linecap='round'><path d='M2 6q2.5-3 5 0t5 0 5 0 5 0M2 12q2.5-3 5 0t5 0 5 0 5 0M2 18q2.5-3 5 0t5 0 5 0 5 0'"
    "/></svg>"
)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; frame-ancestors 'self'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


def lake_app(root: Path) -> dict[str, Any]:
    """For a plugin's `fastapi_apps`. `root` is the folder that holds plugins/."""
    return {"name": "Lake", "app": _LakeApp(root), "url_prefix": "/lake"}


def lake_redirect() -> dict[str, Any]:
    """For a plugin's `fastapi_root_middlewares`. The app's prefix matches only with a slash after it."""
    return {"name": "Lake", "middleware": _AddSlash}


def lake_view() -> dict[str, Any]:
    """For a plugin's `external_views`: the entry in Airflow's menu."""
    light, dark = (f"data:image/svg+xml,{quote(_ICON.format(colour))}" for colour in ("#4a9bd8", "#8fc3f0"))
    return {
        "name": "Lake",
        "href": f"{_base()}/lake/",
        "destination": "nav",
        "url_route": "lake",
        "nav_top_level": True,
        "icon": light,
        "icon_dark_mode": dark,
    }


def _base() -> str:
    from airflow.configuration import conf

    return urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")


class _AddSlash:
    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] in ("/lake", f"{scope.get('root_path', '')}/lake"):
            from fastapi.responses import RedirectResponse

            query = scope["query_string"].decode("latin-1")
            app = RedirectResponse(f"lake/?{query}" if query else "lake/")
        await app(scope, receive, send)


class _LakeApp:
    def __init__(self, root: Path) -> None:
        self._root = root

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await self._app(scope, receive, send)

    @cached_property
    def _app(self) -> Any:
        from airflow.api_fastapi.core_api.security import requires_authenticated
        from fastapi import Depends, FastAPI, Request
        from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

        from pilake.serving.page import LakePage
        from pilake.serving.templating import TEMPLATES
        from pilake.workspace import Workspace

        # A plugin's routes are open to anyone unless they ask for a login.
        app = FastAPI(dependencies=[Depends(requires_authenticated())], openapi_url=None)
        page = LakePage(Workspace(self._root))

        @app.get("/")
        def show(table: str | None = None) -> Response:
            status, html = page.html(table)
            return HTMLResponse(html, status, _HEADERS)

        @app.get("/lake.css")
        def style() -> Response:
            return Response((TEMPLATES / "lake.css").read_bytes(), media_type="text/css")

        @app.get("/lake.js")
        def script() -> Response:
            return Response((TEMPLATES / "lake.js").read_bytes(), media_type="text/javascript")

        @app.exception_handler(401)
        @app.exception_handler(403)
        def log_in(request: Request, error: Any) -> Response:
            if "text/html" in request.headers.get("accept", ""):
                return RedirectResponse(f"{_base()}/api/v2/auth/login?next={quote(f'{_base()}/plugin/lake')}", 303)
            return JSONResponse({"detail": error.detail}, error.status_code)

        return app
