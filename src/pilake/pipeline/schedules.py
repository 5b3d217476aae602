"""The field type of a schedule."""

from typing import Annotated

from croniter import croniter
from pydantic import AfterValidator

_PRESETS = ("@once", "@hourly", "@daily", "@weekly", "@monthly", "@quarterly", "@yearly")


def _cron(value: str | None) -> str | None:
    if value is None or value in _PRESETS:
        return value
    if len(value.split()) != 5 or not croniter.is_valid(value, strict=True):
        raise ValueError(
            f"'{value}' is not a cron schedule: write minute, hour, day, month and weekday, "
            f'as in "0 */4 * * *", or one of {", ".join(_PRESETS)}'
        )
    return value


Schedule = Annotated[str | None, AfterValidator(_cron)]
