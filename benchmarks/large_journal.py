"""Grows a SQLite journal to any number of calls, by copying real ones under new ids.

usage: large_journal.py HOME COUNT
"""

import contextlib
import json
import sqlite3
import sys
from pathlib import Path

_AT_ONCE = 50_000


def _copies(table, columns, link, changes):
    """A statement that gives each id in `copies` the rows that its model has in `table`."""
    values = ", ".join(changes.get(column, f"{table}.{column}") for column in columns)
    source = f"copies CROSS JOIN {table} ON {table}.{link} = copies.model"
    return f"INSERT INTO {table} ({', '.join(columns)}) SELECT {values} FROM {source} ORDER BY copies.id"


def grow(home, count):
    """The journal must have some delivered calls, and no worker. Each copy has its events and payloads."""
    with contextlib.closing(sqlite3.connect(Path(home) / "journal.db", isolation_level=None)) as database:
        database.executescript("PRAGMA synchronous = OFF; CREATE TEMP TABLE copies (id TEXT PRIMARY KEY, model TEXT)")

        def columns(table):
            return [row[1] for row in database.execute(f"PRAGMA table_info({table})") if row[1] != "seq"]

        def renamed(column):
            return f"replace({column}, copies.model, copies.id)"

        statements = [
            _copies("calls", columns("calls"), "id", {"id": "copies.id", "record": renamed("record")}),
            _copies("events", columns("events"), "subject", {"subject": "copies.id", "data": renamed("data")}),
            _copies("payloads", columns("payloads"), "call_id", {"call_id": "copies.id"}),
        ]
        plain = "SELECT id FROM calls WHERE closed_at IS NOT NULL AND key IS NULL AND twin IS NULL ORDER BY id"
        models = [call_id for (call_id,) in database.execute(plain)]
        (have,) = database.execute("SELECT count(*) FROM calls").fetchone()
        for start in range(have, count, _AT_ONCE):
            numbers = range(start, min(start + _AT_ONCE, count))
            database.execute("BEGIN")
            database.execute("DELETE FROM copies")
            rows = ((f"{models[-1][:13]}{number:024x}", models[number % len(models)]) for number in numbers)
            database.executemany("INSERT INTO copies VALUES (?, ?)", rows)
            for statement in statements:
                database.execute(statement)
            database.execute("COMMIT")
        # A journal that grew by itself has sealed its events as it went.
        (place,) = database.execute("SELECT value FROM facts WHERE name = 'receipts/place'").fetchone()
        (latest,) = database.execute("SELECT max(seq) FROM events").fetchone()
        sealed = json.dumps([latest, *json.loads(place)[1:]])
        database.execute("UPDATE facts SET value = ? WHERE name = 'receipts/place'", (sealed,))
        database.executescript("PRAGMA synchronous = FULL; PRAGMA wal_checkpoint(TRUNCATE)")


if __name__ == "__main__":
    grow(sys.argv[1], int(sys.argv[2]))
