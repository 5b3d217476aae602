"""What a bronze table with `mode: replace` remembers: the load that stands for each date, and those that gave way."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from pilake.lake.state import State
from pilake.stored import from_stored

DATE = "_date"


@dataclass(frozen=True, kw_only=True)
class DatedLoad:
    load: int
    date: str  # What its rows have in `_date`.
    tick: int  # The run's logical date, in seconds.
    values: str  # A digest of the values that filled the source's settings.
    params: str  # A digest of the parameters among them.
    template: str = ""  # A digest of the placeholders themselves.
    last_tick: int = 0  # The schedule's last tick by then, which differs from `tick` for a run by hand.
    first: int = 0  # The earliest load that has stood in its place, or 0 if it is the first.
    other_dates: list[str] = field(default_factory=list)  # Those of the earlier loads, as when days share a month.

    def supersedes(self, other: "DatedLoad") -> bool:
        """A run for the same tick counts too, so that editing a template does not make a date come twice."""
        same_tick = self.tick == other.tick or (self.template != other.template and self.last_tick == other.last_tick)
        return self.values == other.values or (same_tick and self.params == other.params)


def dated_loads(state: State) -> list[DatedLoad]:
    return [from_stored(DatedLoad, one) for one in state.dated_loads]


def with_load(state: State, new: DatedLoad) -> State:
    """The state once a load has taken the place of those that it supersedes."""
    loads = dated_loads(state)
    old = [one for one in loads if new.supersedes(one)]
    dates = {date for one in old for date in (one.date, *one.other_dates)} - {new.date}
    new = replace(new, first=min((one.first or one.load for one in old), default=0), other_dates=sorted(dates))
    live = [vars(one) for one in (*loads, new) if one not in old]
    ranges = [*state.superseded, *([one.load, one.load] for one in old)]
    return replace(state, dated_loads=live, superseded=_merged(ranges))


def dates_since(state: State, watermark: int, *, corrected: bool) -> list[str]:
    """The dates whose rows have changed after a load. `corrected` keeps only those that had rows by then."""
    changed = [one for one in dated_loads(state) if one.load > watermark]
    wanted = [one for one in changed if 0 < one.first <= watermark or not corrected]
    return sorted({date for one in wanted for date in (one.date, *one.other_dates)})


def _merged(ranges: Iterable[list[int]]) -> list[list[int]]:
    merged: list[list[int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1][1] = max(high, merged[-1][1])
        else:
            merged.append([low, high])
    return merged
