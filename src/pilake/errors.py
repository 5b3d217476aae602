"""Errors, split by what the caller can do about them.

A message names the file and line or the service, and the cause. `hint` is the next step.
Neither may hold a secret or a value from the user's rows.
"""

from typing import Any


class PilakeError(Exception):
    """The work failed. Unless `retryable` is set, running it again unchanged will fail again.

    One that `Project.run` raises has the `reports` of the tables that were tried, and the messages of the `failures`.
    """

    retryable = False
    exit_code = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint
        self.reports: dict[str, Any] = {}
        self.failures: dict[str, str] = {}

    def __str__(self) -> str:
        return f"{self.message} {self.hint}".strip()


class ConfigError(PilakeError):
    """A pipeline file, a setting or a command line is wrong."""

    exit_code = 2


class DataError(PilakeError):
    """The data cannot be written as it is. The table is unchanged."""


class TransientError(PilakeError):
    """A service or the network failed. A retry can help."""

    retryable = True


class ConflictError(TransientError):
    """Another writer changed the table first."""
