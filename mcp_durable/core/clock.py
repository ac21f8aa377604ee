"""What the journal knows of its own clock: when it was set, and which way.

Times are stored as the clock gave them, and a clock can be wrong. So the journal also keeps *steady* time, which
follows the uptime of the machines that write to it. Where the two part, the clock has jumped:

- A leap forward makes nothing old. Ages leave it out, until a week has really passed since.
- After it is set back, earlier times cannot be compared with later ones.
"""

from typing import NamedTuple

from msgspec.structs import replace

from mcp_durable.core.calls import Stored
from mcp_durable.core.units import DAY, MINUTE

TOLERANCE = 0.25
LOOK_EVERY = 10 * MINUTE
_LEAP_DOUBTED_FOR = 7 * DAY
_LONGEST_DOWNTIME = 4 * DAY
"""No uptime covers the time between two boots. Up to a long weekend, the clock is believed."""
_MOST_REMEMBERED = 32


class Reading(NamedTuple):
    now: float
    boot: str
    uptime: float
    lateness: float
    """`uptime` was read at most this long after `now`."""


class Leap(NamedTuple):
    at: float
    """In steady time."""
    seconds: float


class Clock(Stored, frozen=True):
    steady: float
    """As of the latest reading that was stored."""
    skew: float = 0
    """How far the clock is ahead of steady time."""
    boots: dict[str, float] = {}
    """The steady time at which each recent boot began."""
    leaps: list[Leap] = []
    set_back_after: int = 0
    """The seq of the last event before the clock was last set back."""

    def ago(self, now: float, seconds: float) -> float:
        """A time stamp up to this one is surely at least that many seconds old."""
        return now - seconds - self.leapt(now, within=seconds)

    def leapt(self, now: float, within: float) -> float:
        since = now - self.skew - min(within, _LEAP_DOUBTED_FOR)
        return sum(leap.seconds for leap in self.leaps if leap.at > since) if within else 0


def after(clock: Clock, reading: Reading, latest_event: int) -> Clock:
    """The very same clock, if the reading is no news."""
    steady = _steady_time(clock, reading)
    jump = reading.now - clock.skew - steady
    jumped = not -TOLERANCE - reading.lateness <= jump <= TOLERANCE
    if reading.boot in clock.boots and not jumped and steady < clock.steady + LOOK_EVERY:
        return clock
    began = {reading.boot: steady - reading.uptime}
    if not jumped:
        others = list(clock.boots.items())[-_MOST_REMEMBERED:]
        return replace(clock, steady=steady, boots=dict(others) | began)
    # Other machines begin anew from this account, or two whose uptimes have parted would each undo the other's.
    clock = replace(clock, steady=steady, boots=began, skew=clock.skew + jump)
    if jump < 0:
        return replace(clock, set_back_after=latest_event)
    return replace(clock, leaps=_with_leap(clock.leaps, Leap(steady, jump)))


def _steady_time(clock: Clock, reading: Reading) -> float:
    if reading.boot in clock.boots:
        return clock.boots[reading.boot] + reading.uptime
    by_the_clock = reading.now - clock.skew
    return by_the_clock if -TOLERANCE <= by_the_clock - clock.steady <= _LONGEST_DOWNTIME else clock.steady


def _with_leap(leaps: list[Leap], new: Leap) -> list[Leap]:
    kept = [leap for leap in leaps if leap.at > new.at - _LEAP_DOUBTED_FOR]
    if len(kept) < _MOST_REMEMBERED:
        return [*kept, new]
    first, second, *later = kept
    return [Leap(second.at, first.seconds + second.seconds), *later, new]
