"""Grows a SQLite journal to any number of calls, by copying real ones under new ids, and times `calls` on it.

usage: large_journal.py HOME COUNT [--searches]

A HOME with no journal first gets a hundred calls to the tests' bank. `--searches` needs such a journal.
"""

import contextlib
import json
import os
import shutil
import sqlite3
import statistics
import sys
import tempfile
import time
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from click.testing import CliRunner

from mcp_durable.cli.calls import calls
from mcp_durable.journal import history
from mcp_durable.journal.search import indexing
from mcp_durable.journal.sqlite.file import SqliteSql
from tests.support.proxy import Proxy, call_id

_AT_ONCE = 50_000
_REF = "invoice-model"
"""Each copy has a number of its own in place of the last word."""

_COPY_HISTORY = f"""
    INSERT INTO history
    SELECT last_seq + shift, id, first_number, replace(replace(events, model, id), model_trace, trace), slot,
        CAST(replace(payload, '{_REF}', ref) AS BLOB)
    FROM copies CROSS JOIN model_history ON subject = model
"""
_COPY_PAYLOADS = "INSERT INTO payloads SELECT id, slot, piece, body FROM copies CROSS JOIN payloads ON call_id = model"


def _copy_calls(database):
    """A statement that gives each id in `copies` the row that its model has."""
    columns = [row[1] for row in database.execute("PRAGMA table_info(calls)") if row[1] != "seq"]
    changes = {"id": "copies.id", "record": "replace(replace(record, model, copies.id), model_trace, trace)"}
    values = ", ".join(changes.get(column, column) for column in columns)
    source = "copies CROSS JOIN calls ON calls.id = model"
    return f"INSERT INTO calls ({', '.join(columns)}) SELECT {values} FROM {source} ORDER BY copies.id"


def _copy(number, models, stride):
    """Each pass over the models gets a stretch of event numbers of its own."""
    passes, at = divmod(number, len(models))
    model, model_trace = models[at]
    new_id = f"{models[-1][0][:13]}{number:06x}{os.urandom(9).hex()}"
    return new_id, model, stride * (1 + passes), model_trace, os.urandom(16).hex(), f"invoice-{number}"


def _index(database):
    sql = SqliteSql(database)
    while batch := indexing.prepare(sql, history.latest(sql)):
        database.execute("BEGIN")
        indexing.commit(sql, batch)
        database.execute("COMMIT")


def grow(home, count):
    """The journal must have some delivered calls, and no worker. Each copy has its events and payloads."""
    with contextlib.closing(sqlite3.connect(Path(home) / "journal.db", isolation_level=None)) as database:
        database.executescript("""
            PRAGMA synchronous = OFF;
            CREATE TEMP TABLE copies (id TEXT PRIMARY KEY, model TEXT, shift INTEGER, model_trace, trace, ref);
            CREATE TEMP TABLE model_history AS SELECT * FROM history;
            CREATE INDEX model_history_by_subject ON model_history (subject);
        """)
        statements = [_copy_calls(database), _COPY_HISTORY, _COPY_PAYLOADS]
        (stride,) = database.execute("SELECT max(last_seq) FROM history").fetchone()
        plain = "FROM calls WHERE closed_at IS NOT NULL AND key IS NULL AND stops_twins = 0 ORDER BY id"
        models = database.execute(f"SELECT id, json_extract(record, '$.trace.trace_id') {plain}").fetchall()
        (have,) = database.execute("SELECT count(*) FROM calls").fetchone()
        for start in range(have, count, _AT_ONCE):
            numbers = range(start, min(start + _AT_ONCE, count))
            database.execute("BEGIN")
            database.execute("DELETE FROM copies")
            rows = (_copy(number, models, stride) for number in numbers)
            database.executemany("INSERT INTO copies VALUES (?, ?, ?, ?, ?, ?)", rows)
            for statement in statements:
                database.execute(statement)
            database.execute("COMMIT")
        # A journal that grew by itself has sealed and indexed its events as it went.
        _index(database)
        (place,) = database.execute("SELECT value FROM facts WHERE name = 'receipts/place'").fetchone()
        (latest,) = database.execute("SELECT max(last_seq) FROM history").fetchone()
        sealed = json.dumps([latest, *json.loads(place)[1:]])
        database.execute("UPDATE facts SET value = ? WHERE name = 'receipts/place'", (sealed,))
        database.executescript("PRAGMA synchronous = FULL; PRAGMA wal_checkpoint(TRUNCATE)")


def seed(home):
    """The oldest call is like no other, and having a key, is not copied."""
    with tempfile.TemporaryDirectory() as directory, contextlib.closing(Proxy(directory)) as proxy:
        clients = {}
        for name in ("archive", "api", "shop"):
            (proxy.root / name).mkdir()
            clients[name] = proxy.connect(cwd=proxy.root / name)
        meta = {"mcp-durable/idempotency-key": "the-first-key", "mcp-durable/run": "the-first-run"}
        failure = {"isError": True, "content": [{"type": "text", "text": "Überweisung abgelehnt"}]}
        assert call_id(clients["archive"].call("bank__reply", {"result": failure}, meta))
        time.sleep(1)
        for number in range(25):
            clients["api"].call("bank__charge", {"ref": _REF, "amount": 1000 + number})
            clients["api"].call("bank__balance")
            clients["shop"].call("bank__echo", {"text": f"Thank you for {_REF}"}, {"mcp-durable/run": "nightly"})
            clients["shop"].call(
                "bank__reply", {"result": {**failure, "content": [{"type": "text", "text": "No funds"}]}}
            )
        proxy.cli("stop")
        shutil.copytree(proxy.home, home, dirs_exist_ok=True)


def _listed(home, *options):
    done = CliRunner().invoke(calls, ["--json", "--home", home, *options], catch_exceptions=False)
    return json.loads(done.stdout)


def time_searches(home):
    """Each is the whole command but for the start of Python, and the median of five turns."""
    (oldest,) = _listed(home, "--run", "the-first-run")
    filters = [
        [],
        *(["--since", "1s"], ["--until", oldest["created_at"][:22] + "99Z"], ["--since", "30d", "--changes"]),
        *(["--effect", "compensated"], ["--errors"], ["--errors", "--effect", "applied"]),
        *(["--workspace", "archive"], ["--workspace", "api", "--errors"], ["--run", "the-first-run"]),
        *(["--run", "nightly", "--search", "charge"], ["--state", "failed", "--state", "denied"]),
        *(["--search", text] for text in ("mcp__bank__charge", "no such text", "%", "überweisung", "the-first-key")),
        *(["--search", text] for text in ("invoice-1234", "invoice-12345678", '"amount": 10000')),
        *(["--search", text] for text in (oldest["trace_id"], oldest["id"][-9:])),
    ]
    times, found = [[] for _ in filters], {}
    for _ in range(5):
        for at, options in enumerate(filters):
            began = time.perf_counter()
            found[at] = len(_listed(home, *options))
            times[at].append(1000 * (time.perf_counter() - began))
    plain = statistics.median(times[0])
    for at, options in enumerate(filters):
        median = statistics.median(times[at])
        print(f"{median:7.0f} ms {median / plain:5.1f}x {found[at]:3} found  calls {' '.join(options)}")


def main(home, count, *flags):
    if not (Path(home) / "journal.db").exists():
        seed(home)
    grow(home, int(count))
    if "--searches" in flags:
        time_searches(home)


if __name__ == "__main__":
    main(*sys.argv[1:])
