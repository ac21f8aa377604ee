"""When a schedule fires: at an interval, or at the times of a cron expression in a time zone.

Cron is read as Debian's is, daylight saving included. A fixed time that a change skips comes right after the change,
and one that a change repeats comes only the first time. `cronsim` is imported when it is first needed.
"""

import math
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from mcp_durable.core.calls import Stored
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.units import DAY, HOUR, MINUTE, in_utc, spoken_number

SHORTEST_INTERVAL = 1.0
_MOST_COUNTED = 2000
_LONGEST_CRON = 1000
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS = 'five fields: minute, hour, day of the month, month and day of the week, as in "30 9 * * mon-fri"'


class Times(NamedTuple):
    """Some of a schedule's times, one after another."""

    first: float
    last: float
    number: int
    or_more: bool = False
    """There were too many to count."""


class Interval(Stored, frozen=True, tag="interval"):
    seconds: float

    def __str__(self) -> str:
        for unit, size in (("d", DAY), ("h", HOUR), ("m", MINUTE)):
            if self.seconds % size == 0:
                return f"every {self.seconds / size:.0f}{unit}"
        return f"every {spoken_number(self.seconds)}s"

    def after(self, moment: float, known: float) -> float:
        """Its first time that is later than `moment`. `known` is any one of its times."""
        return known + (math.floor((moment - known) / self.seconds + 1e-6) + 1) * self.seconds

    def between(self, first: float, until: float) -> Times:
        """From one of its times up to a moment that is no earlier."""
        last = self.after(until, first) - self.seconds
        return Times(first, last, round((last - first) / self.seconds) + 1)


class Cron(Stored, frozen=True, tag="cron"):
    expression: str
    zone: str

    def __str__(self) -> str:
        return f"{self.expression} ({self.zone})"

    def _walk(self, start: float, *, backwards: bool = False) -> Iterator[float]:
        from zoneinfo import ZoneInfo

        from cronsim import CronSim

        expression = _SHORTHANDS.get(self.expression, self.expression)
        local = in_utc(start).astimezone(ZoneInfo(self.zone))
        return (each.timestamp() for each in CronSim(expression, local, reverse=backwards))

    def _later_than(self, moment: float) -> Iterator[float]:
        """In an hour that is repeated, the library may give a time of its first pass, which is over."""
        return (each for each in self._walk(moment) if each > moment)

    def after(self, moment: float, known: float) -> float:
        """Infinity, if it has none in the next 50 years."""
        return next(self._later_than(moment), math.inf)

    def between(self, first: float, until: float) -> Times:
        def up_to_the_end(start: float) -> Iterator[float]:
            return takewhile(lambda each: each <= until, self._later_than(start))

        times = [first, *islice(up_to_the_end(first), _MOST_COUNTED - 1)]
        if len(times) < _MOST_COUNTED:
            return Times(first, times[-1], len(times))
        recent = max(next(self._walk(until - DAY, backwards=True), first), times[-1])
        return Times(first, max(up_to_the_end(recent), default=recent), len(times), or_more=True)


Timing = Interval | Cron


def interval(seconds: float) -> Interval:
    """Raises `ConfigError`."""
    if seconds < SHORTEST_INTERVAL:
        raise ConfigError(f"An interval of {seconds:g}s is too short. The shortest is {SHORTEST_INTERVAL:g}s.")
    return Interval(seconds)


def cron(expression: str, zone: str, now: float) -> Cron:
    """Raises `ConfigError`."""
    from cronsim import CronSimError

    if len(expression) > _LONGEST_CRON:
        raise ConfigError(f"The cron expression is {len(expression)} characters; the limit is {_LONGEST_CRON}.")
    fields = expression.lower().split()
    timing = Cron(" ".join(fields), _known_zone(zone))
    # A sixth is the second to some programs, and the year to others.
    if len(fields) != 5 and timing.expression not in _SHORTHANDS:
        raise ConfigError(f"{expression!r} is not a cron expression. One has {_FIELDS}.")
    try:
        first = timing.after(now, now)
    except CronSimError as error:
        raise ConfigError(f"{expression!r} is not a cron expression ({error}). One has {_FIELDS}.") from None
    if first == math.inf:
        raise ConfigError(f"The cron expression {expression!r} names no time in the next 50 years.")
    return timing


def _known_zone(name: str) -> str:
    """As the time zone database spells it."""
    from difflib import get_close_matches
    from zoneinfo import available_timezones

    # Every worker must read it alike, so it cannot be a name for the machine's own.
    zones = {each.lower(): each for each in available_timezones() - {"localtime", "Factory"}}
    asked = name.strip().lower()
    if asked in zones:
        return zones[asked]
    near = [each for each in zones if each.endswith(f"/{asked.replace(' ', '_')}")]
    near = near or get_close_matches(asked[:80], zones, 1, cutoff=0.85)
    advice = f"Did you mean {zones[near[0]]}?" if near else "Give a name such as Europe/Berlin or UTC."
    raise ConfigError(f"There is no time zone {name[:80]!r}. {advice}")
