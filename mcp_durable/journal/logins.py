"""Queries on users' logins to upstreams. The journal has them only as ciphertext."""

from typing import NamedTuple

from mcp_durable.journal.codec import storable
from mcp_durable.journal.store import Sql

_REPLACE = """
    INSERT INTO logins VALUES (?, ?, ?, ?)
    ON CONFLICT (principal, upstream) DO UPDATE SET version = excluded.version, ciphertext = excluded.ciphertext
    WHERE logins.version = ?
"""


class LoginRow(NamedTuple):
    version: int
    """0 if there has never been one. No row is deleted, so no version is given twice."""
    ciphertext: bytes


class LoginRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def get(self, principal: str, upstream: str) -> LoginRow:
        query = "SELECT version, ciphertext FROM logins WHERE principal = ? AND upstream = ?"
        rows = self._sql.rows(query, (storable(principal), upstream))
        return LoginRow(rows[0][0], bytes(rows[0][1])) if rows else LoginRow(0, b"")

    def replace(self, principal: str, upstream: str, version: int, ciphertext: bytes) -> bool:
        """Unless it has moved on from that version. It is one statement, so it needs no lock."""
        return self._sql.finds(_REPLACE, (storable(principal), upstream, version + 1, ciphertext, version))
