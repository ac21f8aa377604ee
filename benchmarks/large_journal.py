"""Grows a SQLite journal to any number of calls, by copying real ones under new ids.

usage: large_journal.py HOME COUNT
"""

import contextlib
import json
import sqlite3
import sys
from pathlib import Path

_AT_ONCE = 50_000

_COPY_HISTORY = """
    INSERT INTO history SELECT last_seq + shift, id, first_number, replace(events, model, id), slot, payload
    FROM copies CROSS JOIN model_history ON subject = model
"""
_COPY_PAYLOADS = "INSERT INTO payloads SELECT id, slot, piece, body FROM copies CROSS JOIN payloads ON call_id = model"


def _copy_calls(database):
    """A statement that gives each id in `copies` the row that its model has."""
    columns = [row[1] for row in database.execute("PRAGMA table_info(calls)") if row[1] != "seq"]
    changes = {"id": "copies.id", "record": "replace(record, model, copies.id)"}
    values = ", ".join(changes.get(column, column) for column in columns)
    source = "copies CROSS JOIN calls ON calls.id = model"
    return f"INSERT INTO calls ({', '.join(columns)}) SELECT {values} FROM {source} ORDER BY copies.id"


def grow(home, count):
    """The journal must have some delivered calls, and no worker. Each copy has its events and payloads."""
    with contextlib.closing(sqlite3.connect(Path(home) / "journal.db", isolation_level=None)) as database:
        database.executescript("""
            PRAGMA synchronous = OFF;
            CREATE TEMP TABLE copies (id TEXT PRIMARY KEY, model TEXT, shift INTEGER);
            CREATE TEMP TABLE model_history AS SELECT * FROM history;
            CREATE INDEX model_history_by_subject ON model_history (subject);
        """)
        statements = [_copy_calls(database), _COPY_HISTORY, _COPY_PAYLOADS]
        (stride,) = database.execute("SELECT max(last_seq) FROM history").fetchone()
        plain = "SELECT id FROM calls WHERE closed_at IS NOT NULL AND key IS NULL AND stops_twins = 0 ORDER BY id"
        models = [call_id for (call_id,) in database.execute(plain)]
        (have,) = database.execute("SELECT count(*) FROM calls").fetchone()
        for start in range(have, count, _AT_ONCE):
            numbers = range(start, min(start + _AT_ONCE, count))
            database.execute("BEGIN")
            database.execute("DELETE FROM copies")
            # Each pass over the models gets a stretch of event numbers of its own.
            rows = (
                (f"{models[-1][:13]}{number:024x}", models[number % len(models)], stride * (1 + number // len(models)))
                for number in numbers
            )
            database.executemany("INSERT INTO copies VALUES (?, ?, ?)", rows)
            for statement in statements:
                database.execute(statement)
            database.execute("COMMIT")
        # A journal that grew by itself has sealed its events as it went.
        (place,) = database.execute("SELECT value FROM facts WHERE name = 'receipts/place'").fetchone()
        (latest,) = database.execute("SELECT max(last_seq) FROM history").fetchone()
        sealed = json.dumps([latest, *json.loads(place)[1:]])
        database.execute("UPDATE facts SET value = ? WHERE name = 'receipts/place'", (sealed,))
        database.executescript("PRAGMA synchronous = FULL; PRAGMA wal_checkpoint(TRUNCATE)")


if __name__ == "__main__":
    grow(sys.argv[1], int(sys.argv[2]))
