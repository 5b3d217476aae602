"""Airflow's simple auth manager, with the users of `pilake master user` added to its own."""

from pathlib import Path
from typing import Annotated, Any

from airflow.api_fastapi.auth.managers.simple.datamodels.login import LoginBody, LoginResponse
from airflow.api_fastapi.auth.managers.simple.services.login import SimpleAuthManagerLogin
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager
from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser
from airflow.api_fastapi.auth.managers.simple.utils import parse_login_body
from airflow.configuration import conf
from fastapi import Depends, FastAPI, HTTPException

from pilake.cluster.users import ROLES, Users
from pilake.settings import environment

_LOGIN = "pilake_login"  # the claim in a token that says which of a user's passwords it was given for


class _AddedUser(SimpleAuthManagerUser):
    login: str


class Logins(SimpleAuthManager):
    def get_fastapi_app(self) -> FastAPI | None:
        app = super().get_fastapi_app()
        assert app is not None
        inherited = len(app.router.routes)

        @app.post("/token", status_code=201, include_in_schema=False)
        def token(body: Annotated[LoginBody, Depends(parse_login_body)]) -> LoginResponse:
            return self._log_in(body, conf.getint("api_auth", "jwt_expiration_time"))

        @app.post("/token/cli", status_code=201, include_in_schema=False)
        def cli_token(body: LoginBody) -> LoginResponse:
            return self._log_in(body, conf.getint("api_auth", "jwt_cli_expiration_time"))

        # The first route that matches a request answers it.
        app.router.routes[:] = app.router.routes[inherited:] + app.router.routes[:inherited]
        return app

    def serialize_user(self, user: SimpleAuthManagerUser) -> dict[str, Any]:
        return super().serialize_user(user) | ({_LOGIN: user.login} if isinstance(user, _AddedUser) else {})

    def deserialize_user(self, token: dict[str, Any]) -> SimpleAuthManagerUser:
        """Airflow calls this for each request, and takes a ValueError to mean that the token is not valid."""
        if _LOGIN not in token:
            return super().deserialize_user(token)
        user = _users().all().get(token["sub"])
        if user is None or user.salt != token[_LOGIN]:
            raise ValueError("this user was removed, or has a new password")
        return _added_user(token["sub"], user.role, user.salt)

    def _log_in(self, body: LoginBody, seconds: int) -> LoginResponse:
        user = None if body.username == "admin" else _users().all().get(body.username)
        if user is None:
            return LoginResponse(access_token=SimpleAuthManagerLogin.create_token(body, seconds))
        if not user.has_password(body.password):
            raise HTTPException(401, "Invalid credentials")
        added = _added_user(body.username, user.role, user.salt)
        return LoginResponse(access_token=self.generate_jwt(added, expiration_time_in_seconds=seconds))


def _users() -> Users:
    return Users(Path(environment.local_dir))


def _added_user(name: str, role: str, login: str) -> _AddedUser:
    user = _AddedUser(username=name, role=ROLES[role])
    user.login = login
    return user
