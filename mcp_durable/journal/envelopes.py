"""Queries on envelopes."""

from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import Any

from mcp_durable.core.calls import RUN_PREFIX
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.ownership import ids_in
from mcp_durable.journal.codec import decode_envelope, encode, marks, storable
from mcp_durable.journal.news import Concern
from mcp_durable.journal.store import Sql


class EnvelopeRows:
    def __init__(self, sql: Sql, concern: Concern) -> None:
        self._sql = sql
        self._concern = concern

    def _select(self, rest: str, values: Sequence[Any] = ()) -> list[Envelope]:
        rows = self._sql.rows(f"SELECT record FROM envelopes WHERE {rest}", values)
        return [decode_envelope(record) for (record,) in rows]

    def get(self, envelope_id: str) -> Envelope | None:
        if (locked := self._sql.locked) and envelope_id in locked.envelopes:
            return locked.envelopes[envelope_id]
        return next(iter(self._select("id = ?", (storable(envelope_id),))), None)

    def get_each(self, ids: Collection[str]) -> list[Envelope]:
        return self._select(f"id IN ({marks(ids)})", list(ids))

    def beginning_with(self, prefix: str) -> list[Envelope]:
        """Those whose ids do."""
        return self._select("id >= ? AND id < ? ORDER BY id", (storable(prefix), f"{storable(prefix)}~"))

    def with_token(self, token_digest: str) -> Envelope | None:
        return next(iter(self._select("token_digest = ?", (token_digest,))), None)

    def chain(self, path: str) -> list[Envelope]:
        """An envelope and its ancestors, root first."""
        ids = ids_in(path)
        if (locked := self._sql.locked) and all(each in locked.envelopes for each in ids):
            return [envelope for each in ids if (envelope := locked.envelopes[each])]
        if len(ids) == 1:  # as for most calls
            return self._select("id = ?", ids)
        return sorted(self._select(f"id IN ({marks(ids)})", ids), key=attrgetter("path"))

    def subtree(self, path: str = "/") -> list[Envelope]:
        """An envelope and all beneath it, each after its parent. "0" is the character after "/"."""
        return self._select("path >= ? AND path < ? ORDER BY path", (path, path[:-1] + "0"))

    def roots_under(self, principal_prefix: str) -> list[Envelope]:
        """The roots of the principals whose names begin so."""
        no_run = "id < ? AND token_digest IS NULL"  # every other id has a digit there, or a letter up to f
        found = self._select(f"{no_run} AND instr(record, ?) > 0", (RUN_PREFIX, encode(principal_prefix)[:-1]))
        return [each for each in found if each.principal.startswith(principal_prefix) and not each.parent_id]

    def expired(self, now: float) -> list[Envelope]:
        """Those whose time is up, and that have not been ended yet."""
        return self._select("expires_at <= ?", (now,))

    def next_expiry(self) -> float | None:
        [(moment,)] = self._sql.rows("SELECT min(expires_at) FROM envelopes WHERE expires_at IS NOT NULL")
        return None if moment is None else float(moment)

    def ended_by(self, moment: float, id_below: str) -> list[Envelope]:
        """Ids begin with their time, so `id_below` keeps this off the newer part of the table."""
        found = self._select("id < ? AND token_digest IS NOT NULL AND expires_at IS NULL", (id_below,))
        return [each for each in found if each.ended_at is not None and each.ended_at <= moment]

    def runs(self) -> list[Envelope]:
        return self.beginning_with(RUN_PREFIX)

    def runs_without_calls(self) -> list[Envelope]:
        """This reads every call of every run."""
        has_calls = "SELECT run_id FROM calls WHERE run IS NOT NULL"
        return self._select(f"id IN (SELECT id FROM envelopes WHERE id > ? EXCEPT {has_calls})", (RUN_PREFIX,))

    def delete(self, envelope: Envelope) -> None:
        if locked := self._sql.locked:
            locked.note_envelope(envelope, deleted=True)
        self._sql.run("DELETE FROM envelopes WHERE id = ?", (envelope.id,))

    def insert(self, envelope: Envelope) -> None:
        if locked := self._sql.locked:
            locked.note_envelope(envelope)
        record = encode(envelope)
        values = (envelope.id, envelope.path, envelope.token_digest, envelope.expires_at, record)
        self._sql.run("INSERT INTO envelopes VALUES (?, ?, ?, ?, ?)", values)
        if envelope.expires_at is not None:  # any worker may have to end it then
            self._concern.everyone = True

    def update(self, envelope: Envelope) -> None:
        if locked := self._sql.locked:
            locked.note_envelope(envelope)
        expires_at = None if envelope.ended_at else envelope.expires_at
        values = (expires_at, encode(envelope), envelope.id)
        self._sql.run("UPDATE envelopes SET expires_at = ?, record = ? WHERE id = ?", values)
