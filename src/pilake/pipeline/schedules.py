"""A schedule, and its ticks: the moments at which it asks for a run."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

from croniter import croniter
from pydantic import AfterValidator

_DAILY = "0 0 * * *"
_PRESETS = {
    "@once": _DAILY,
    "@hourly": "0 * * * *",
    "@daily": _DAILY,
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
}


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


@dataclass(frozen=True)
class Timetable:
    """The ticks of a schedule in its time zone. With no schedule, each day has one at midnight."""

    schedule: str | None
    zone: ZoneInfo

    def local(self, moment: date | datetime) -> datetime:
        """A day's midnight, or a time that names no zone, is taken to be in the pipeline's zone."""
        moment = moment if isinstance(moment, datetime) else datetime.combine(moment, time.min)
        return (moment if moment.tzinfo else moment.replace(tzinfo=self.zone)).astimezone(UTC).astimezone(self.zone)

    def logical_date(self, when: date | datetime) -> datetime:
        """A day stands for its first tick, so that its run is the scheduler's. A day with none stands for midnight."""
        return self.local(when) if isinstance(when, datetime) else next(self.ticks(when, when), self.local(when))

    def ticks(self, first: date | datetime, last: date | datetime) -> Iterator[datetime]:
        """Both ends are included, and so is all of a day that is given as an end."""
        end = self.local(last if isinstance(last, datetime) else datetime.combine(last, time.max))
        for tick in self._walk(self.local(first), forwards=True):
            if tick.timestamp() > end.timestamp():
                return
            yield tick

    def interval(self, moment: datetime) -> tuple[datetime, datetime]:
        """The last whole interval that has ended by a moment. So a run by hand never overlaps two of the schedule's."""
        earlier = self._walk(moment, forwards=False)
        end = next(earlier)
        return next(earlier), end

    def are_of_one_tick(self, one: int, other: int) -> bool:
        """Whether no tick comes after the earlier of two moments, in seconds, and by the later."""
        last = next(self._walk(datetime.fromtimestamp(max(one, other), self.zone), forwards=False))
        return last.timestamp() <= min(one, other)

    def _walk(self, start: datetime, *, forwards: bool) -> Iterator[datetime]:
        """The ticks from a moment on, itself included.

        As in Airflow, a schedule for every hour follows real time, and any other follows the clock on the wall. So a
        daily tick comes once even where the clocks change.
        """
        line = _PRESETS.get(self.schedule or "@daily", self.schedule or _DAILY)
        step = timedelta(minutes=1 if forwards else -1)
        origin = (start.astimezone(UTC).replace(second=0, microsecond=0) - step).astimezone(self.zone)
        cron = croniter(line, origin if line.split()[1] == "*" else origin.replace(tzinfo=None))
        while True:
            tick = self.local(cron.get_next(datetime) if forwards else cron.get_prev(datetime))
            if tick.timestamp() >= start.timestamp() if forwards else tick.timestamp() <= start.timestamp():
                yield tick
