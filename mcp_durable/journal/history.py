"""Queries on events, which are stored one step to a row.

A step takes the next numbers after the highest that was ever given. Within a principal's tree that is the order of
commits. Across trees it is so only on SQLite, so whoever follows all events reads no further than `Sql.horizon`.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from mcp_durable.core.calls import Call
from mcp_durable.core.events import AnyEvent, Event, Unreadable
from mcp_durable.journal import codec, facts
from mcp_durable.journal.payloads import Payload
from mcp_durable.journal.store import Dialect, Row, Sql

HIGHEST_PRUNED = "events/issued"
"""The fact that keeps a pruned event's seq from being given again, on SQLite. PostgreSQL has a sequence."""

HIGHEST_STORED = f"""(
    SELECT coalesce(max(seq), 0) FROM (
        SELECT max(last_seq) AS seq FROM history
        UNION ALL SELECT CAST(value AS BIGINT) FROM facts WHERE name = '{HIGHEST_PRUNED}'
    ) AS given
)"""
NEXT_NUMBER = "(SELECT coalesce(max(first_number), 0) + 1 FROM history WHERE subject = ?)"
_KEEP_HIGHEST_SEQ = f"""
    INSERT INTO facts VALUES ('{HIGHEST_PRUNED}', CAST({HIGHEST_STORED} AS TEXT))
    ON CONFLICT (name) DO UPDATE SET value = excluded.value
"""


class _Numbering:
    """The statements that depend on where numbers come from."""

    def __init__(self, *, take: str, just_taken: str, highest: str) -> None:
        """`take` is given how many, and is the last of them."""
        self.add_step = f"INSERT INTO history VALUES ({take}, ?, ?, ?, ?, ?)"
        self.add_event = f"INSERT INTO history VALUES ({take}, ?, {NEXT_NUMBER}, ?, NULL, NULL)"
        self.note_write = f"""
            INSERT INTO latest_writes VALUES (?, ?, ?, {just_taken})
            ON CONFLICT (server, principal) DO UPDATE SET call_id = excluded.call_id, seq = excluded.seq
        """
        self.highest = f"SELECT {highest}"


_NUMBERING: dict[Dialect, _Numbering] = {
    "sqlite": _Numbering(
        take=f"{HIGHEST_STORED} + ?", just_taken="(SELECT max(last_seq) FROM history)", highest=HIGHEST_STORED
    ),
    "postgres": _Numbering(
        take="take_event_seqs(?)", just_taken="currval('event_seqs')", highest="last_value FROM event_seqs"
    ),
}
_LARGEST_PAYLOAD = 2**16
_SELECT = "SELECT last_seq, subject, events FROM history"


class LoggedEvent(NamedTuple):
    seq: int
    subject: str
    event: AnyEvent | Unreadable


def has_room_for(payload: Payload, before: Call) -> bool:
    is_new = before.version == 0
    is_first_answer = payload.slot == "answer" and not before.answered
    return (is_new or is_first_answer) and len(payload.body) <= _LARGEST_PAYLOAD


def add_step(sql: Sql, call_id: str, first_number: int, events: Sequence[Event], payload: Payload | None) -> None:
    slot, body, _ = payload or (None, None, None)
    sql.run(_NUMBERING[sql.dialect].add_step, (len(events), call_id, first_number, codec.encode(events), slot, body))


def note_write(sql: Sql, call: Call) -> None:
    """The latest step has sent it."""
    sql.run(_NUMBERING[sql.dialect].note_write, (codec.storable(call.server), codec.storable(call.principal), call.id))


def add_event(sql: Sql, subject: str, event: Event) -> None:
    """For a subject that is not a call."""
    sql.run(_NUMBERING[sql.dialect].add_event, (1, subject, subject, codec.encode([event])))


def _logged(rows: list[Row]) -> Iterator[LoggedEvent]:
    for last_seq, subject, stored in rows:
        events = codec.decode_events(stored)
        for seq, event in enumerate(events, start=last_seq - len(events) + 1):
            yield LoggedEvent(seq, subject, event)


def of(sql: Sql, subject: str) -> list[LoggedEvent]:
    return list(_logged(sql.rows(f"{_SELECT} WHERE subject = ? ORDER BY first_number", (subject,))))


def of_each(sql: Sql, subjects: Collection[str]) -> list[LoggedEvent]:
    query = f"{_SELECT} WHERE subject IN ({codec.marks(subjects)}) ORDER BY subject, first_number"
    return list(_logged(sql.rows(query, list(subjects)))) if subjects else []


def after(sql: Sql, seq: int, limit: int) -> list[LoggedEvent]:
    """Both ends may fall inside a step."""
    rows = sql.rows(
        f"{_SELECT} WHERE last_seq > ? AND last_seq <= ? ORDER BY last_seq LIMIT ?", (seq, sql.horizon, limit)
    )
    return list(islice((each for each in _logged(rows) if each.seq > seq), limit))


def others_after(sql: Sql, seq: int, limit: int) -> list[LoggedEvent]:
    """Each of these is a step of its own."""
    query = f"{_SELECT} WHERE last_seq > ? AND substr(subject, 1, 2) <> 'c_' ORDER BY last_seq LIMIT ?"
    return list(_logged(sql.rows(query, (seq, limit))))


def delete_others(sql: Sql, seqs: Sequence[int]) -> None:
    if seqs:
        _keep_highest(sql)
        sql.run(f"DELETE FROM history WHERE last_seq IN ({codec.marks(seqs)})", seqs)


def latest(sql: Sql) -> int:
    return int(sql.rows("SELECT coalesce(max(last_seq), 0) FROM history")[0][0])


def latest_moment(sql: Sql) -> float | None:
    last_step = list(_logged(sql.rows(f"{_SELECT} ORDER BY last_seq DESC LIMIT 1")))
    return last_step[-1].event.at if last_step else None


def moment_after(sql: Sql, seq: int) -> float | None:
    """When the step after that event happened, if there is one."""
    next_step = list(_logged(sql.rows(f"{_SELECT} WHERE last_seq > ? ORDER BY last_seq LIMIT 1", (seq,))))
    return next_step[-1].event.at if next_step else None


def highest(sql: Sql) -> int:
    """The highest seq that was ever given, even if its event is gone."""
    return int(sql.rows(_NUMBERING[sql.dialect].highest)[0][0])


def skip_to(sql: Sql, seq: int) -> None:
    """Give no number up to this one, which is no lower than the highest."""
    if sql.dialect == "sqlite":
        facts.put(sql, HIGHEST_PRUNED, seq)
    else:
        sql.run("SELECT setval('event_seqs', ?)", (seq,))


def _keep_highest(sql: Sql) -> None:
    if sql.dialect == "sqlite":
        sql.run(_KEEP_HIGHEST_SEQ)


def delete(sql: Sql, subject: str) -> None:
    _keep_highest(sql)
    sql.run("DELETE FROM history WHERE subject = ?", (subject,))
