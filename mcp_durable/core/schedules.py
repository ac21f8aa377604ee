"""A schedule's record: which of its times fire, which are skipped, and which workspace is to fire them.

Of the times that have come, only the latest fires. None fires twice, whatever the clock does. What a firing then is,
and whether it may be sent, is as for any other call.
"""

import math
import re
from collections.abc import Iterable
from enum import IntEnum, StrEnum, auto
from typing import NamedTuple

from msgspec.structs import replace

from mcp_durable.core import envelopes, twins
from mcp_durable.core.calls import Call, Stored
from mcp_durable.core.envelopes import Chain
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.ownership import ids_in
from mcp_durable.core.plain import counted
from mcp_durable.core.timing import Interval, Times, Timing
from mcp_durable.core.units import DAY, MINUTE
from mcp_durable.core.workers import WorkerRecord, WorkspaceRecord

CATCH_UP = DAY
MOST_SCHEDULES = 1000
MOST_ARGUMENTS = 2**20
"""In bytes of JSON."""
SET_BACK = 1.0
"""A clock that is this far before a schedule's `planned_at` has been set back."""
NO_WORKER = (
    "No worker is there to fire it. `mcp-durable schedule start` starts one, which stays. "
    "To keep one through restarts of the machine, run `mcp-durable schedule start --watch` as a service."
)

_NAME = re.compile(r"\w[\w.-]{0,63}")
_ON_TIME = MINUTE
_MOST_SKIPS = 10
_MOST_SPANS = 16
_MISSED = "no worker was there to fire it, or the machine was asleep"


class Standing(StrEnum):
    ACTIVE = auto()
    PAUSED = auto()
    ENDED = auto()


class Skip(Stored, frozen=True):
    times: Times
    reason: str


class Schedule(Stored, frozen=True):
    name: str
    call: Call
    """The pattern of its firings. It is never recorded itself, and its id is the schedule's."""
    arguments: JsonObject
    timing: Timing
    catch_up: float
    """How late a time may still fire."""
    next_at: float
    """Its next time, as the clock ran at `skew`."""
    skew: float
    """The clock's, when a time last came."""
    planned_at: float
    due_at: float | None = None
    """When a worker must next look at it, while it is active."""
    spent: list[tuple[float, float]] = []
    """The stretches of the clock in which it fires no more, earliest first."""
    version: int = 0
    standing: Standing = Standing.ACTIVE
    reason: str | None = None
    """Why it is not active."""
    fired: int = 0
    last_at: float | None = None
    last_call: str | None = None
    skipped: int = 0
    skips: list[Skip] = []
    """The latest few, oldest first."""


def lacking_worker(names: list[str], timers: int = 0) -> str:
    """For the commands that are about something else."""
    which = [f"the schedule {names[0]}" if len(names) == 1 else f"{len(names)} schedules"] if names else []
    which += [counted(timers, "timer")] if timers else []
    return f"No worker is there to fire {' or '.join(which)}. `mcp-durable schedule start` starts one."


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        rule = "It takes up to 64 letters, digits and _, and after the first also - and ."
        raise ConfigError(f"{name[:80]!r} cannot be a schedule's name. {rule}")
    return name


def new(
    name: str, call: Call, arguments: JsonObject, timing: Timing, catch_up: float, now: float, skew: float
) -> Schedule:
    first = timing.after(now, now)
    return Schedule(name, call, arguments, timing, catch_up, first, skew, now, first, spent=[(0, now)])


# Which time fires


def _next_time(schedule: Schedule, skew: float) -> float:
    """An interval does not wait for a clock that was set back. Cron waits for the time that it names."""
    if isinstance(schedule.timing, Interval):
        return schedule.next_at + min(skew - schedule.skew, 0)
    return schedule.next_at


def _first_unspent(schedule: Schedule, now: float) -> float:
    moment = schedule.timing.after(now, now)
    for begins, ends in schedule.spent:
        if begins <= moment <= ends:
            moment = schedule.timing.after(ends, ends)
    return moment


def _moved_on(schedule: Schedule, now: float, skew: float) -> Schedule:
    """To its first time after now."""
    if not isinstance(schedule.timing, Interval):
        schedule = replace(schedule, next_at=_first_unspent(schedule, now), skew=skew)
    elif (known := _next_time(schedule, skew)) <= now:
        schedule = replace(schedule, next_at=schedule.timing.after(now, known), skew=skew)
    if schedule.next_at == math.inf:
        return replace(stopped(schedule, Standing.ENDED, "it names no later time"), next_at=now)
    return replace(schedule, due_at=_next_time(schedule, skew), planned_at=now)


def _spending(schedule: Schedule, begins: float, ends: float) -> Schedule:
    spent: list[tuple[float, float]] = []
    for span in sorted([*schedule.spent, (begins, ends)]):
        if spent and span[0] <= spent[-1][1]:
            spent[-1] = spent[-1][0], max(spent[-1][1], span[1])
        else:
            spent.append(span)
    if len(spent) > _MOST_SPANS:
        spent[:2] = [(spent[0][0], spent[1][1])]
    return replace(schedule, spent=spent)


def turn(schedule: Schedule, now: float, skew: float) -> tuple[Schedule, float | None]:
    """The schedule with all its times up to now behind it, and the one among those that is to fire, if one is."""
    first = _next_time(schedule, skew)
    if first > now:
        return _moved_on(schedule, now, skew), None
    come = schedule.timing.between(first, now)
    if now - come.last > max(schedule.catch_up, _ON_TIME):
        return _moved_on(skipping(schedule, come, _MISSED), now, skew), None
    if come.number > 1:
        schedule = skipping(schedule, schedule.timing.between(first, come.last - 0.5), _MISSED)
    if isinstance(schedule.timing, Interval):
        return _moved_on(schedule, now, skew), come.last
    has_fired = any(begins <= come.last <= ends for begins, ends in schedule.spent)
    # What a clock has leapt over is not spent, since it may be put right.
    schedule = _spending(schedule, min(schedule.planned_at, first) if come.number == 1 else come.last, now)
    return _moved_on(schedule, now, skew), None if has_fired else come.last


def skipping(schedule: Schedule, times: Times, reason: str) -> Schedule:
    skips, total = schedule.skips, schedule.skipped + times.number
    if skips and skips[-1].reason == reason and (schedule.last_at or 0) < skips[-1].times.first:
        *skips, latest = skips
        first, _, number, or_more = latest.times
        times = Times(first, times.last, number + times.number, or_more or times.or_more)
    return replace(schedule, skipped=total, skips=[*skips, Skip(times, reason)][-_MOST_SKIPS:])


def overlap(last: Call) -> str | None:
    """Why the next firing must not follow this one."""
    if twins.blocks(last):
        return f"nobody has said whether the last firing, {last.id}, took effect"
    return f"the last firing, {last.id}, had not ended" if last.open else None


# Stopping and going on


def stopped(schedule: Schedule, standing: Standing, reason: str) -> Schedule:
    return replace(schedule, standing=standing, reason=reason, due_at=None)


def under(schedule: Schedule, chain: Chain, now: float) -> Schedule:
    """As its envelopes leave it. A root outlives its cancel, so a schedule there only waits for a person."""
    pattern = schedule.call
    if schedule.standing is Standing.ENDED:
        return schedule
    if len(chain) < len(ids_in(pattern.envelope_path)):
        return stopped(schedule, Standing.ENDED, f"envelope {pattern.envelope_id} is no longer in the journal")
    if why := envelopes.death(chain, now):
        return stopped(schedule, Standing.ENDED, why)
    if schedule.standing is Standing.ACTIVE and chain[-1].epoch != pattern.checkpoint.epoch:
        return stopped(schedule, Standing.PAUSED, f"envelope {pattern.envelope_id} was cancelled")
    return schedule


def resumed(schedule: Schedule, epoch: int, now: float, skew: float) -> Schedule:
    """Nothing is caught up."""
    if (first := _next_time(schedule, skew)) <= now:
        schedule = skipping(schedule, schedule.timing.between(first, now), f"it was paused: {schedule.reason}")
        schedule = _spending(schedule, first, now)
    call = replace(schedule.call, checkpoint=replace(schedule.call.checkpoint, epoch=epoch))
    return _moved_on(replace(schedule, call=call, standing=Standing.ACTIVE, reason=None), now, skew)


# Who fires it


class Fit(IntEnum):
    """How well a workspace can fire a schedule. It leaves that to any that fits better."""

    NONE = 0
    NAME = 1  # its server of that name has another command, URL or environment, so it would hold the firing
    TARGET = 2
    CREDENTIALS = 3


def fit(workspace: WorkspaceRecord | None, schedule: Schedule) -> Fit:
    """It must have read the same files, since a firing comes under its rules."""
    call, at = schedule.call, schedule.call.checkpoint
    if workspace is None or call.upstream not in workspace.upstreams or workspace.catalog != at.catalog:
        return Fit.NONE
    if workspace.cwd != at.cwd and not (workspace.any_folder and at.catalog):
        return Fit.NONE
    if workspace.reaches(call):
        return Fit.CREDENTIALS
    return Fit.TARGET if any(each.startswith(f"{at.entry}.") for each in workspace.destinations) else Fit.NAME


def best_fit(workers: Iterable[WorkerRecord], schedule: Schedule) -> Fit:
    return max((fit(each.workspace, schedule) for each in workers if not each.retired), default=Fit.NONE)


class _Rank(NamedTuple):
    fit: Fit
    has_no_editor: bool
    started_at: float
    id: str


def keeper(workers: dict[str, WorkerRecord], schedule: Schedule) -> str | None:
    """Of these, by their ids: the one that stays for the schedule when it has no client. The others are free to go."""
    ranks = [
        _Rank(fit(each.workspace, schedule), each.mode == "background", each.started_at, worker_id)
        for worker_id, each in workers.items()
        if not each.retired
    ]
    return best.id if ranks and (best := max(ranks)).fit else None
