"""A stretch of time, as a person gives it: `1h`, `14:30`, `yesterday`, `2030-01-31 09:00`."""

import re
from contextlib import suppress
from datetime import datetime, time, timedelta, tzinfo

from mcp_durable.core.errors import DurableError
from mcp_durable.core.units import parse_duration

_CLOCK_TIME = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?")
_DAYS_BACK = {"today": 0, "yesterday": 1}
_DAY = timedelta(days=1)
# Windows has local times only from 1970 to 3000, and Python looks a day to each side of one.
_EARLIEST, _LAST_YEAR = 3 * _DAY.total_seconds(), 2999


def _clock_time(text: str) -> time | None:
    found = _CLOCK_TIME.fullmatch(text.strip())
    return time(int(found[1]), int(found[2]), int(found[3] or 0)) if found else None


def _moment(name: str, text: str, now: datetime) -> datetime:
    """A time of day is today's."""
    if (clock := _clock_time(text)) is not None:
        return datetime.combine(now, clock, now.tzinfo)
    if (days := _DAYS_BACK.get(text.strip().lower())) is not None:
        return datetime.combine(now - days * _DAY, time(), now.tzinfo)
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromtimestamp(max(now.timestamp() - parse_duration(text), _EARLIEST), now.tzinfo)
    with suppress(ValueError):
        if 1970 < (given := datetime.fromisoformat(text.strip())).year <= _LAST_YEAR:
            return given if given.tzinfo else given.replace(tzinfo=now.tzinfo)
    kinds = "a duration such as 15m, 1h or 3d, a time such as 14:30 or 2030-01-31T09:00, a date, today or yesterday"
    raise DurableError(f"{name} must be {kinds}, and is {text[:80]!r}.", code="usage")


def period(since: str | None, until: str | None, now: float, zone: tzinfo | None) -> tuple[float | None, float | None]:
    """Its two ends, in seconds since 1970. A time that names no zone is in `zone`, or with `None` in this machine's."""
    present = datetime.fromtimestamp(now, zone)
    start = None if since is None else _moment("since", since, present)
    end = None if until is None else _moment("until", until, present)
    if start and _clock_time(since or "") is not None:
        if start > present:  # at one in the morning, 23:00 is yesterday's
            start -= _DAY
        if (clock := _clock_time(until or "")) is not None:
            end = datetime.combine(start if clock >= start.time() else start + _DAY, clock, zone)
    if start and end and start.timestamp() > end.timestamp():
        raise DurableError(f"since ({since}) is later than until ({until}), so no call could match.", code="usage")
    return start.timestamp() if start else None, end.timestamp() if end else None
