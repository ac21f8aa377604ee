"""A call's payloads: its request, its answer, and the upstream's open questions.

A small payload for an empty slot goes in the row of `history` that it comes with, which costs no statement of its own.
Any other goes to `payloads`, in pieces, and first empties the slot. So one that is in `history` is always the latest.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from mcp_durable.core import jsontext
from mcp_durable.journal.codec import marks
from mcp_durable.journal.store import Row, Sql

Slot = Literal["request", "answer", "input"]
SLOTS: tuple[Slot, ...] = ("request", "answer", "input")
_PIECE = 2**20  # a database copies a value twice on its way in, which for a large one takes fresh memory


class Payload(NamedTuple):
    slot: Slot
    body: bytes


class PayloadQueries:
    _sql: Sql

    def _in_history(self, column: str, call_id: str, slot: Slot) -> list[Row]:
        query = f"SELECT {column} FROM history WHERE subject = ? AND slot = ? ORDER BY first_number DESC LIMIT 1"
        return self._sql.rows(query, (call_id, slot))

    def _in_pieces(self, column: str, call_id: str, slot: Slot) -> list[Row]:
        query = f"SELECT {column} FROM payloads WHERE call_id = ? AND slot = ? ORDER BY piece"
        return self._sql.rows(query, (call_id, slot))

    def payload(self, call_id: str, slot: Slot) -> bytes | None:
        rows = self._in_history("payload", call_id, slot) or self._in_pieces("body", call_id, slot)
        return b"".join(piece for (piece,) in rows) if rows else None

    def payload_size(self, call_id: str, slot: Slot) -> int | None:
        rows = self._in_history("length(payload)", call_id, slot) or self._in_pieces("length(body)", call_id, slot)
        return sum(size for (size,) in rows) if rows else None

    def read_payload(self, call_id: str, slot: Slot) -> jsontext.JsonObject | None:
        body = self.payload(call_id, slot)
        return None if body is None else dict(jsontext.loads(body))

    def put_payload(self, call_id: str, slot: Slot, body: bytes) -> None:
        """Replace what the slot held."""
        self.drop_payloads(call_id, [slot])
        for number, start in enumerate(range(0, len(body) or 1, _PIECE)):
            piece = body[start : start + _PIECE]
            self._sql.run("INSERT INTO payloads VALUES (?, ?, ?, ?)", (call_id, slot, number, piece))

    def drop_payloads(self, call_id: str, slots: Sequence[Slot] = SLOTS) -> None:
        # Assigning the key makes SQLite store the row anew, and merge the pages that this leaves nearly empty.
        emptied = "last_seq = last_seq, slot = NULL, payload = NULL"
        self._sql.run(f"UPDATE history SET {emptied} WHERE subject = ? AND slot IN ({marks(slots)})", (call_id, *slots))
        self._sql.run(f"DELETE FROM payloads WHERE call_id = ? AND slot IN ({marks(slots)})", (call_id, *slots))
