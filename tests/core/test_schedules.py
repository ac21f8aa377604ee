"""Which of a schedule's times fire, under any clock."""

import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from mcp_durable.core import schedules, timing
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.units import DAY, HOUR, MINUTE
from tests.core.kit import draft

BERLIN = ZoneInfo("Europe/Berlin")


def moment(text):
    return datetime.fromisoformat(text).replace(tzinfo=BERLIN).timestamp()


class World:
    """One schedule, and a worker that looks at it whenever the journal would have it due."""

    def __init__(self, when, start="2030-01-01 00:00:30", catch_up=DAY):
        self.now, self.skew, self.fired = moment(start), 0, []
        when = timing.cron(when, "europe/berlin", self.now) if isinstance(when, str) else timing.interval(when)
        self.schedule = schedules.new("a", draft(), {}, when, catch_up, self.now, 0)

    def look(self):
        if not self.schedule.planned_at - schedules.SET_BACK <= self.now < self.schedule.due_at:
            self.schedule, at = schedules.turn(self.schedule, self.now, self.skew)
            self.fired += [at] if at else []
        assert self.schedule.due_at > self.now

    def run(self, seconds):
        end = self.now + seconds
        while self.schedule.due_at <= end:
            self.now = self.schedule.due_at
            self.look()
        self.now = end
        return self

    def sleep(self, seconds):
        self.now += seconds
        self.look()
        return self

    def set_clock(self, by):
        self.skew += by
        return self.sleep(by)

    @property
    def times(self):
        return [datetime.fromtimestamp(each, BERLIN).strftime("%d %H:%M%z")[:-2] for each in self.fired]


@pytest.mark.parametrize(
    ("cron", "start", "hours", "times"),
    [
        ("30 2 * * *", "2030-03-30 12:00", 48, ["31 03:00+02", "01 02:30+02"]),
        ("0,30 2 * * *", "2030-03-30 12:00", 24, ["31 03:00+02"]),
        ("30 2 * * *", "2030-10-26 12:00", 48, ["27 02:30+02", "28 02:30+01"]),
        ("30 * * * *", "2030-10-27 01:00", 4, ["27 01:30+02", "27 02:30+02", "27 02:30+01", "27 03:30+01"]),
        ("@daily", "2030-10-26 12:00", 48, ["27 00:00+02", "28 00:00+01"]),
    ],
)
def test_daylight_saving(cron, start, hours, times):
    assert World(cron, start).run(hours * HOUR).times == times


def test_a_worker_that_comes_in_the_repeated_hour_fires_its_time_once():
    world = World("45 2 * * *", "2030-10-27 02:00").sleep(70 * MINUTE).run(2 * HOUR)
    assert world.times == ["27 02:45+02"]


@pytest.mark.parametrize("when", ["30 * * * *", HOUR])
def test_of_the_times_that_were_missed_the_latest_fires_unless_it_is_too_old(when):
    world = World(when, "2030-01-01 00:30").sleep(5 * HOUR + 10 * MINUTE)
    assert (world.times, world.schedule.skipped) == (["01 05:30+01"], 4)
    (skip,) = world.schedule.skips
    assert (skip.times.first, skip.times.last) == (moment("2030-01-01 01:30"), moment("2030-01-01 04:30"))
    strict = World(when, "2030-01-01 00:30", catch_up=0).sleep(5 * HOUR + 10 * MINUTE).run(HOUR)
    assert (strict.times, strict.schedule.skipped) == (["01 06:30+01"], 5)


def test_a_year_without_a_worker_is_not_counted_to_its_end():
    world = World("* * * * *").sleep(365 * DAY)
    assert (world.fired, world.schedule.skips[0].times.or_more) == ([world.now - 30], True)


def test_after_a_clock_is_set_back_cron_waits_and_an_interval_keeps_its_pace():
    assert len(World("*/5 * * * *").run(2 * HOUR).set_clock(-HOUR).run(HOUR + 5 * MINUTE).fired) == 25
    assert len(World(5 * MINUTE).run(2 * HOUR).set_clock(-HOUR).run(HOUR).fired) == 36


@pytest.mark.parametrize("when", ["0 * * * *", HOUR])
def test_a_clock_that_was_wrong_and_is_put_right(when):
    assert World(when).run(MINUTE).set_clock(-3650 * DAY).set_clock(3650 * DAY).fired == []
    world = World(when).set_clock(365 * DAY).set_clock(-365 * DAY)
    assert len(world.fired) == 1
    assert len(world.run(3 * HOUR).fired) == 4


def test_no_time_of_a_cron_fires_twice_whatever_the_clock_does():
    dice = random.Random(1)
    for _ in range(20):
        world = World("*/20 * * * *", "2030-10-26 20:00")
        for _ in range(60):
            step = dice.choice([world.run, world.sleep, world.set_clock, lambda by, world=world: world.set_clock(-by)])
            step(dice.choice([0.5, 90, 25 * MINUTE, 3 * HOUR]))
        assert 0 < len(world.fired) == len(set(world.fired))


@pytest.mark.parametrize(
    ("expression", "zone", "words"),
    [
        ("61 * * * *", "UTC", "Bad minute"),
        ("0 0 9 * * *", "UTC", "five fields"),
        ("@reboot", "UTC", "five fields"),
        ("0 0 30 2 *", "UTC", "Bad day-of-month"),
        ("0 0 */31 2 mon#5", "UTC", "no time"),
        ("0 9 * * *", "Berlin", "Did you mean Europe/Berlin"),
        ("0 9 * * *", "../../etc/passwd", "no time zone"),
        ("0 9 * * *", "localtime", "no time zone"),
    ],
)
def test_what_is_no_cron_expression_or_zone_is_refused(expression, zone, words):
    with pytest.raises(ConfigError, match=words):
        timing.cron(expression, zone, moment("2030-01-01"))
