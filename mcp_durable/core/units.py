"""Durations, sizes and moments, as people write and read them."""

import math
import re
from datetime import UTC, datetime, timedelta

MINUTE = 60.0
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECONDS = {"ms": 0.001, "s": 1.0, "m": MINUTE, "h": HOUR, "d": DAY}
_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_LONGEST = 36500 * DAY  # keeps every sum of durations a date that can be printed


def _quantity(value: object, units: dict[str, float] | dict[str, int], most: float, example: str) -> float:
    amount = math.nan
    if isinstance(value, str):
        found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*", value.lower())
        if found and (not found[2] or found[2] in units):
            amount = float(found[1]) * units.get(found[2], 1)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        amount = value
    if not 0 <= amount <= most:
        raise ValueError(f"{value!r} is not {example}; it must be finite and not negative")
    return float(amount)


def parse_duration(value: object) -> float:
    """Seconds, from a number or from text such as "250ms" or "3d"."""
    example = 'a duration such as "250ms", "50s", "15m", "1h" or "3d" (100 years at most)'
    return _quantity(value, _SECONDS, _LONGEST, example)


def parse_size(value: object) -> int:
    """Bytes, from a number or from text such as "64MiB"."""
    return int(_quantity(value, _BYTES, 2**62, 'a size such as "500MB" or "64MiB"'))


def parse_moment(value: object) -> float:
    """Seconds since the epoch, from ISO 8601. A time with no zone is UTC."""
    try:
        moment = datetime.fromisoformat(value) if isinstance(value, str) else None
    except ValueError:
        moment = None
    if moment is None or not 1970 <= moment.year <= 9000:
        raise ValueError(f"{value!r:.80} is not an ISO 8601 time such as 2030-01-31T09:00:00Z")
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def in_utc(at: float) -> datetime:
    """Not by `fromtimestamp`, which on Windows ends with the year 3000."""
    return _EPOCH + timedelta(0, at)


def iso(at: float) -> str:
    return in_utc(at).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def spoken_moment(at: float) -> str:
    return in_utc(at).strftime("%Y-%m-%d %H:%M:%S UTC")


def spoken_number(number: float) -> str:
    return str(number).removesuffix(".0")


def spoken_duration(seconds: float) -> str:
    for unit in ("d", "h", "m"):
        if seconds >= 2 * _SECONDS[unit]:
            return f"{seconds / _SECONDS[unit]:.0f}{unit}"
    return f"{seconds:.3g}s" if seconds >= 1 else f"{seconds * 1000:.0f}ms"


def spoken_size(size: int) -> str:
    for unit in ("GB", "MB", "kB"):
        if size >= _BYTES[unit.lower()]:
            return f"{size / _BYTES[unit.lower()]:.1f} {unit}"
    return f"{size} B"
