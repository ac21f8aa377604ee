"""Grows a SQLite journal to any number of calls, by copying real ones under new ids.

usage: large_journal.py HOME COUNT
"""

import contextlib
import json
import sqlite3
import sys
from pathlib import Path

_AT_ONCE = 50_000


_COPY_EVENTS = """
    INSERT INTO events SELECT events.seq + shift, id, kind, at, replace(data, model, id),
        CASE WHEN previous > 0 THEN previous + shift ELSE 0 END
    FROM copies CROSS JOIN model_events AS events ON subject = model
"""
_COPY_PAYLOADS = """
    INSERT INTO payloads SELECT 262144 * copy.seq + place % 262144, body
    FROM copies CROSS JOIN calls AS copy ON copy.id = copies.id CROSS JOIN calls AS model ON model.id = copies.model
    CROSS JOIN payloads ON place BETWEEN 262144 * model.seq AND 262144 * model.seq + 262143
"""


def _copy_calls(database):
    """A statement that gives each id in `copies` the row that its model has."""
    columns = [row[1] for row in database.execute("PRAGMA table_info(calls)") if row[1] != "seq"]
    changes = {"id": "copies.id", "record": "replace(record, model, copies.id)", "last_event": "last_event + shift"}
    values = ", ".join(changes.get(column, column) for column in columns)
    source = "copies CROSS JOIN calls ON calls.id = model"
    return f"INSERT INTO calls ({', '.join(columns)}) SELECT {values} FROM {source} ORDER BY copies.id"


def grow(home, count):
    """The journal must have some delivered calls, and no worker. Each copy has its events and payloads."""
    with contextlib.closing(sqlite3.connect(Path(home) / "journal.db", isolation_level=None)) as database:
        database.executescript("""
            PRAGMA synchronous = OFF;
            CREATE TEMP TABLE copies (id TEXT PRIMARY KEY, model TEXT, shift INTEGER);
            CREATE TEMP TABLE model_events AS SELECT * FROM events;
            CREATE INDEX model_events_by_subject ON model_events (subject, seq);
        """)
        statements = [_copy_calls(database), _COPY_EVENTS, _COPY_PAYLOADS]
        (stride,) = database.execute("SELECT max(seq) FROM events").fetchone()
        plain = "SELECT id FROM calls WHERE closed_at IS NOT NULL AND key IS NULL AND twin IS NULL ORDER BY id"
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
        (latest,) = database.execute("SELECT max(seq) FROM events").fetchone()
        sealed = json.dumps([latest, *json.loads(place)[1:]])
        database.execute("UPDATE facts SET value = ? WHERE name = 'receipts/place'", (sealed,))
        database.executescript("PRAGMA synchronous = FULL; PRAGMA wal_checkpoint(TRUNCATE)")


if __name__ == "__main__":
    grow(sys.argv[1], int(sys.argv[2]))
