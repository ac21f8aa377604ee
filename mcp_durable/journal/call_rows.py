"""Writing a call's row: its record, and the columns that are copied from it for queries.

Each column is a pure function of the record. An update names only the columns that differ between two records,
so a change to one of these functions needs a new format.
"""

from collections.abc import Sequence
from functools import cache
from itertools import compress
from operator import ne
from typing import Any

from mcp_durable.core import holds, twins
from mcp_durable.core.calls import Call
from mcp_durable.core.states import OPEN, STATE_OF
from mcp_durable.journal import codec
from mcp_durable.journal.codec import marks, storable
from mcp_durable.journal.store import Row, Sql

SEVERAL = "several"
"""In `tied_to`, where more than one worker is."""

_FIXED = (
    *("id", "principal", "envelope_path", "server", "twin", "upstream", "folder"),
    *("run", "run_id", "ordinal", "created_at"),
)
_CHANGING = (
    *("phase", "state", "effect", "pause_reason", "is_read", "is_error", "stops_twins", "attendant", "key"),
    *("owner", "tied_to", "due_at", "lapses_at", "destination", "closed_at", "payload_bytes"),
)
COLUMNS = (*_FIXED, *_CHANGING, "version", "record")
_INSERT = f"INSERT INTO calls ({', '.join(COLUMNS)}) VALUES ({marks(COLUMNS)})"


def _fixed(call: Call) -> Row:
    folder = call.folder
    return (
        call.id,
        storable(call.principal),
        call.envelope_path,
        storable(call.server),
        call.twin,
        call.upstream,
        folder and storable(folder),
        call.run and storable(call.run),
        call.run_id,
        call.ordinal,
        call.created_at,
    )


def _changing(call: Call) -> Row:
    phase, tied_to, due_at = call.phase, _tied_to(call), call.due_at
    closed_at, payload_bytes = None, 0
    if not (tied_to or due_at or phase in OPEN or call.uncertain):
        closed_at, payload_bytes = call.ended_at, call.payload_bytes
    return (
        str(phase),
        str(STATE_OF[phase]),
        str(call.effect),
        call.pause_reason and str(call.pause_reason),
        int(call.is_read),
        int(call.is_error),
        int(twins.weight(call)),
        twins.attendant(call),
        call.key and call.live_key,
        call.owner,
        tied_to,
        due_at,
        *(_while_waiting(call) if due_at else (None, None)),
        closed_at,
        payload_bytes,
    )


def _while_waiting(call: Call) -> Row:
    destination = call.destination
    return holds.lapses_at(call), destination and storable(destination)


def _tied_to(call: Call) -> str | None:
    tied = call.owner
    for worker in call.requests.values():
        if tied not in (None, worker):
            return SEVERAL
        tied = worker
    return tied


def values(call: Call) -> Row:
    """In the order of `COLUMNS`."""
    return (*_fixed(call), *_changing(call), call.version, codec.encode(call))


def insert(sql: Sql, call: Call) -> None:
    sql.run(_INSERT, values(call))


def update(before: Call, call: Call) -> tuple[str, Sequence[Any]]:
    """A statement and its values. It changes nothing unless the stored call is still `before`."""
    columns = _changing(call)
    differs = tuple(map(ne, _changing(before), columns))
    return _update(differs), (*compress(columns, differs), call.version, codec.encode(call), call.id, before.version)


@cache
def _update(differs: tuple[bool, ...]) -> str:
    """Naming a column rewrites its indexes, even if its value stays."""
    columns = "".join(f"{name} = ?, " for name in compress(_CHANGING, differs))
    return f"UPDATE calls SET {columns}version = ?, record = ? WHERE id = ? AND version = ?"
