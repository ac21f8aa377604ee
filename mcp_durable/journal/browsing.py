"""Queries for a person who browses a journal of any size. Each reads a bounded number of rows."""

from functools import partial

from mcp_durable.core.envelopes import Envelope
from mcp_durable.journal.codec import decode_envelope, storable
from mcp_durable.journal.filters import UNCERTAIN
from mcp_durable.journal.store import Sql

_QUEUES = {
    "approval": "state = 'held' AND pause_reason = 'approval'",
    "unknown": UNCERTAIN,
    "blocked": "state = 'held' AND pause_reason IN ('tool_changed', 'reauth_required')",
}


def queues(sql: Sql, limit: int) -> dict[str, list[str]]:
    """The ids of the calls that wait for a person, oldest first."""
    return {
        name: [call_id for (call_id,) in sql.rows(f"SELECT id FROM calls WHERE {test} ORDER BY seq LIMIT ?", (limit,))]
        for name, test in _QUEUES.items()
    }


def envelopes_between(sql: Sql, least: str, below: str, limit: int) -> list[Envelope]:
    """By path, backwards. Ids begin with their time, so that is each parent's newest children first."""
    query = "SELECT record FROM envelopes WHERE path >= ? AND path < ? ORDER BY path DESC LIMIT ?"
    return [decode_envelope(record) for (record,) in sql.rows(query, (least, storable(below), limit))]


class Browsing:
    def __init__(self, sql: Sql) -> None:
        self.queues = partial(queues, sql)
        self.envelopes_between = partial(envelopes_between, sql)
