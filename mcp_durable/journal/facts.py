"""Small things by name, as JSON."""

from collections.abc import Collection
from typing import Any

from mcp_durable.journal import codec
from mcp_durable.journal.codec import storable
from mcp_durable.journal.store import Sql


def get(sql: Sql, name: str) -> Any:
    rows = sql.rows("SELECT value FROM facts WHERE name = ?", (storable(name),))
    return codec.decode_json(rows[0][0]) if rows else None


def get_each(sql: Sql, names: Collection[str]) -> dict[str, Any]:
    rows = sql.rows(f"SELECT name, value FROM facts WHERE name IN ({codec.marks(names)})", [*map(storable, names)])
    return {name: codec.decode_json(value) for name, value in rows}


def put(sql: Sql, name: str, value: Any) -> None:
    query = "INSERT INTO facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    sql.run(query, (storable(name), codec.encode(value)))
