"""Queries on HTTP sessions, their copies, and the letters between those. A session is named by its id's digest."""

from typing import NamedTuple

from mcp_durable.core import jsontext
from mcp_durable.core.sessions import URGENT_FOR, Handshake, Letter, SessionState
from mcp_durable.journal.codec import decode_as, decode_json, encode, marks
from mcp_durable.journal.news import Concern
from mcp_durable.journal.store import Sql

_OF_WORKERS = ("session_copies", "letters")
_WORKER_IS_GONE = "worker NOT IN (SELECT id FROM workers)"
_IS_HELD = """
    EXISTS (SELECT 1 FROM session_copies JOIN workers ON workers.id = worker WHERE session = sessions.id_digest)
"""


class SessionRow(NamedTuple):
    envelope_id: str
    connection_id: str
    state: SessionState
    is_held: bool
    """By the worker that asked."""
    has_urgent_letters: bool


class CopyRow(NamedTuple):
    worker: str
    number: int
    unread: int


class LetterRow(NamedTuple):
    id: str
    session: str
    tree: str
    posted_at: float
    letter: Letter


class SessionRows:
    def __init__(self, sql: Sql, concern: Concern) -> None:
        self._sql = sql
        self._concern = concern

    def insert(
        self, key: str, tree: str, envelope_id: str, connection_id: str, handshake: Handshake, state: SessionState
    ) -> None:
        self._sql.run(
            "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id_digest) DO NOTHING",
            (key, tree, envelope_id, connection_id, self._sql.now, encode(handshake), encode(state)),
        )

    def get(self, key: str, worker: str) -> SessionRow | None:
        """In one query, since each request of a session that replicas share asks it."""
        rows = self._sql.rows(
            """
            SELECT envelope_id, connection_id, state,
                (SELECT count(*) FROM session_copies WHERE session = id_digest AND worker = ?),
                (SELECT count(*) FROM letters WHERE session = id_digest AND is_urgent = 1 AND posted_at > ?)
            FROM sessions WHERE id_digest = ?
            """,
            (worker, self._sql.now - URGENT_FOR, key),
        )
        if not rows:
            return None
        envelope_id, connection_id, state, held, urgent = rows[0]
        return SessionRow(envelope_id, connection_id, decode_as(state, SessionState), held > 0, urgent > 0)

    def handshake(self, key: str) -> Handshake:
        [(text,)] = self._sql.rows("SELECT handshake FROM sessions WHERE id_digest = ?", (key,))
        return decode_as(text, Handshake)

    def store(self, key: str, state: SessionState) -> None:
        query = "UPDATE sessions SET state = ?, used_at = ? WHERE id_digest = ?"
        self._sql.run(query, (encode(state), self._sql.now, key))

    def touch(self, key: str) -> None:
        self._sql.run("UPDATE sessions SET used_at = ? WHERE id_digest = ?", (self._sql.now, key))

    def delete(self, key: str) -> None:
        self._sql.run("DELETE FROM sessions WHERE id_digest = ?", (key,))
        self._sql.run("DELETE FROM session_copies WHERE session = ?", (key,))
        self._sql.run("DELETE FROM session_subscriptions WHERE session = ?", (key,))

    def abandoned(self, used_before: float, most_of_one: int, limit: int) -> list[tuple[str, str]]:
        """With their trees: those that no worker holds, and that are that old or past one caller's most."""
        query = f"""
            SELECT id_digest, tree FROM (
                SELECT id_digest, tree, used_at,
                    row_number() OVER (PARTITION BY envelope_id ORDER BY used_at DESC) AS place
                FROM sessions WHERE NOT {_IS_HELD}
            ) AS unheld WHERE used_at < ? OR place > ? LIMIT ?
        """
        return [(key, tree) for key, tree in self._sql.rows(query, (used_before, most_of_one, limit))]

    # Subscriptions

    def subscriptions(self, key: str) -> set[str]:
        rows = self._sql.rows("SELECT uri FROM session_subscriptions WHERE session = ?", (key,))
        return {decode_json(uri) for (uri,) in rows}

    def subscribe(self, key: str, uri: str) -> None:
        query = "INSERT INTO session_subscriptions VALUES (?, ?, ?) ON CONFLICT (session, uri_digest) DO NOTHING"
        self._sql.run(query, (key, jsontext.digest(uri), encode(uri)))

    def unsubscribe(self, key: str, uri: str) -> None:
        query = "DELETE FROM session_subscriptions WHERE session = ? AND uri_digest = ?"
        self._sql.run(query, (key, jsontext.digest(uri)))

    # Copies

    def copies(self, key: str) -> list[CopyRow]:
        query = """
            SELECT worker, number,
                (SELECT count(*) FROM letters WHERE letters.session = held.session AND letters.worker = held.worker)
            FROM session_copies AS held JOIN workers ON workers.id = worker WHERE session = ?
        """
        return [CopyRow(*row) for row in self._sql.rows(query, (key,))]

    def add_copy(self, key: str, worker: str, number: int) -> None:
        self._sql.run(
            "INSERT INTO session_copies VALUES (?, ?, ?) "
            "ON CONFLICT (session, worker) DO UPDATE SET number = excluded.number",
            (key, worker, number),
        )

    def remove_copy(self, key: str, worker: str) -> None:
        self._sql.run("DELETE FROM session_copies WHERE session = ? AND worker = ?", (key, worker))

    def name_gone_workers(self) -> bool:
        return any(self._sql.rows(f"SELECT 1 FROM {table} WHERE {_WORKER_IS_GONE} LIMIT 1") for table in _OF_WORKERS)

    def forget_gone_workers(self) -> None:
        for table in _OF_WORKERS:
            self._sql.run(f"DELETE FROM {table} WHERE {_WORKER_IS_GONE}")

    # Letters

    def post(self, worker: str, letter_id: str, key: str, tree: str, letter: Letter) -> None:
        self._sql.run(
            "INSERT INTO letters VALUES (?, ?, ?, ?, ?, ?, ?)",
            (worker, letter_id, key, tree, self._sql.now, int(letter.is_urgent), encode(letter)),
        )
        self._concern.asked.add(worker)

    def has_urgent_letters(self, tree: str) -> bool:
        query = "SELECT 1 FROM letters WHERE tree = ? AND is_urgent = 1 AND posted_at > ? LIMIT 1"
        return bool(self._sql.rows(query, (tree, self._sql.now - URGENT_FOR)))

    def letters(self, worker: str, limit: int) -> list[LetterRow]:
        """The oldest first."""
        rows = self._sql.rows(
            "SELECT id, session, tree, posted_at, record FROM letters WHERE worker = ? ORDER BY posted_at, id LIMIT ?",
            (worker, limit),
        )
        return [LetterRow(letter_id, key, tree, at, decode_as(text, Letter)) for letter_id, key, tree, at, text in rows]

    def delete_letters(self, worker: str, letter_ids: list[str], *, has_more: bool) -> None:
        self._sql.run(f"DELETE FROM letters WHERE worker = ? AND id IN ({marks(letter_ids)})", (worker, *letter_ids))
        if has_more:
            self._concern.asked.add(worker)
