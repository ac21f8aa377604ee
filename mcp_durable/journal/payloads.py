"""A call's payloads: its request, its answer, the upstream's open questions, and what was captured around a write.

A small payload for an empty slot goes in the row of `history` that it comes with, which costs no statement of its own.
Any other goes to `payloads`, in pieces, and first empties the slot. So one that is in `history` is always the latest.

One that has a row in `partial_payloads` is being written or deleted over many transactions, and counts as absent.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from mcp_durable.core import jsontext
from mcp_durable.journal.codec import marks
from mcp_durable.journal.store import Row, Sql

Slot = Literal["request", "answer", "input", "before", "after"]
SLOTS: tuple[Slot, ...] = ("request", "answer", "input", "before", "after")
_PIECE = 2**18
_IS_PARTIAL = "SELECT 1 FROM partial_payloads WHERE call_id = ? AND slot = ?"


class Payload(NamedTuple):
    slot: Slot
    body: bytes
    digest: str = ""
    """Of the body. By this its pieces are known, if they were written ahead."""

    @property
    def is_large(self) -> bool:
        return len(self.body) > 2 * _PIECE


class PayloadQueries:
    _sql: Sql

    def _in_history(self, column: str, call_id: str, slot: Slot) -> list[Row]:
        query = f"SELECT {column} FROM history WHERE subject = ? AND slot = ? ORDER BY first_number DESC LIMIT 1"
        return self._sql.rows(query, (call_id, slot))

    def _in_pieces(self, column: str, call_id: str, slot: Slot) -> list[Row]:
        query = f"SELECT {column} FROM payloads WHERE call_id = ? AND slot = ? AND NOT EXISTS ({_IS_PARTIAL})"
        return self._sql.rows(f"{query} ORDER BY piece", (call_id, slot, call_id, slot))

    def payload(self, call_id: str, slot: Slot) -> bytes | None:
        rows = self._in_history("payload", call_id, slot) or self._in_pieces("body", call_id, slot)
        return b"".join(piece for (piece,) in rows) if rows else None

    def payload_size(self, call_id: str, slot: Slot) -> int | None:
        rows = self._in_history("length(payload)", call_id, slot) or self._in_pieces("length(body)", call_id, slot)
        return sum(size for (size,) in rows) if rows else None

    def read_payload(self, call_id: str, slot: Slot) -> jsontext.JsonObject | None:
        body = self.payload(call_id, slot)
        return None if body is None else dict(jsontext.loads(body))

    def put_payload(self, call_id: str, slot: Slot, body: bytes, digest: str = "") -> None:
        """Replace what the slot held."""
        payload = Payload(slot, body, digest)
        if payload.is_large and self._pieces_ahead(call_id, payload) == _count_pieces(payload):
            self._drop_from_history(call_id, [slot])
            self._end_partial(call_id, [slot])
            return
        self.drop_payloads(call_id, [slot])
        for number in range(_count_pieces(payload)):
            self._put_piece(call_id, payload, number)

    def _put_piece(self, call_id: str, payload: Payload, number: int) -> None:
        piece = payload.body[number * _PIECE : (number + 1) * _PIECE]
        self._sql.run("INSERT INTO payloads VALUES (?, ?, ?, ?)", (call_id, payload.slot, number, piece))

    def drop_payloads(self, call_id: str, slots: Sequence[Slot] = SLOTS) -> None:
        self._drop_from_history(call_id, slots)
        self._drop_pieces(call_id, slots)

    def _drop_from_history(self, call_id: str, slots: Sequence[Slot]) -> None:
        # Assigning the key makes SQLite store the row anew, and merge the pages that this leaves nearly empty.
        emptied = "last_seq = last_seq, slot = NULL, payload = NULL"
        self._sql.run(f"UPDATE history SET {emptied} WHERE subject = ? AND slot IN ({marks(slots)})", (call_id, *slots))

    def _drop_pieces(self, call_id: str, slots: Sequence[Slot]) -> None:
        self._sql.run(f"DELETE FROM payloads WHERE call_id = ? AND slot IN ({marks(slots)})", (call_id, *slots))
        self._end_partial(call_id, slots)

    # Partial payloads

    def begin_partial(self, call_id: str, payload: Payload, now: float) -> bool:
        """False if the slot has pieces already, or is about to."""
        place = (call_id, payload.slot)
        if self._sql.rows(_IS_PARTIAL, place) or self._last_piece(*place) is not None:
            return False
        self._sql.run("INSERT INTO partial_payloads VALUES (?, ?, ?, ?)", (*place, payload.digest, now))
        return True

    def add_piece(self, call_id: str, payload: Payload) -> bool:
        """The next one. Whether more are wanted."""
        number = self._pieces_ahead(call_id, payload)
        if number is None or number == _count_pieces(payload):
            return False
        self._put_piece(call_id, payload, number)
        return number + 1 < _count_pieces(payload)

    def abandon_partial(self, call_id: str, payload: Payload) -> bool:
        """False if it is partial no more."""
        if self._pieces_ahead(call_id, payload) is None:
            return False
        query = "UPDATE partial_payloads SET digest = NULL WHERE call_id = ? AND slot = ?"
        self._sql.run(query, (call_id, payload.slot))
        return True

    def abandon_payloads(self, call_id: str, now: float) -> None:
        """Like `drop_payloads`, but their pieces are left for `delete_piece`."""
        self._drop_from_history(call_id, SLOTS)
        self._end_partial(call_id, SLOTS)
        for (slot,) in self._sql.rows("SELECT DISTINCT slot FROM payloads WHERE call_id = ?", (call_id,)):
            self._sql.run("INSERT INTO partial_payloads VALUES (?, ?, NULL, ?)", (call_id, slot, now))

    def leftovers(self, begun_before: float) -> list[Row]:
        """The partial payloads that are abandoned or that old: call id, slot, and envelope path if the call exists."""
        path = "(SELECT envelope_path FROM calls WHERE id = call_id)"
        query = f"SELECT call_id, slot, {path} FROM partial_payloads WHERE digest IS NULL OR begun_at < ?"
        return self._sql.rows(query, (begun_before,))

    def abandon_if_old(self, call_id: str, slot: Slot, begun_before: float) -> None:
        query = "UPDATE partial_payloads SET digest = NULL WHERE call_id = ? AND slot = ? AND begun_at < ?"
        self._sql.run(query, (call_id, slot, begun_before))

    def delete_piece(self, call_id: str, slot: Slot) -> bool:
        """The last one of an abandoned payload. Whether any are left."""
        if not self._sql.rows(f"{_IS_PARTIAL} AND digest IS NULL", (call_id, slot)):
            return False
        if not (last := self._last_piece(call_id, slot)):
            self._drop_pieces(call_id, [slot])
            return False
        self._sql.run("DELETE FROM payloads WHERE call_id = ? AND slot = ? AND piece = ?", (call_id, slot, last))
        return True

    def _pieces_ahead(self, call_id: str, payload: Payload) -> int | None:
        """How many of its pieces are there. `None` unless it is partial."""
        if not self._sql.rows(f"{_IS_PARTIAL} AND digest = ?", (call_id, payload.slot, payload.digest)):
            return None
        last = self._last_piece(call_id, payload.slot)
        return 0 if last is None else last + 1

    def _last_piece(self, call_id: str, slot: Slot) -> int | None:
        [(last,)] = self._sql.rows("SELECT max(piece) FROM payloads WHERE call_id = ? AND slot = ?", (call_id, slot))
        return None if last is None else int(last)

    def _end_partial(self, call_id: str, slots: Sequence[Slot]) -> None:
        self._sql.run(f"DELETE FROM partial_payloads WHERE call_id = ? AND slot IN ({marks(slots)})", (call_id, *slots))


def _count_pieces(payload: Payload) -> int:
    """An empty payload has one too."""
    return max(math.ceil(len(payload.body) / _PIECE), 1)
