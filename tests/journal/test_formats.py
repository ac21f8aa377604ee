"""The two schemas, and what is done with a journal that is not one of ours."""

import re
from itertools import pairwise
from pathlib import Path

import pytest

from mcp_durable.journal import JournalError, schema
from mcp_durable.journal.postgres.schema import OWN_TABLES
from tests.journal.kit import count_up, on_sqlite, run_on
from tests.support import tools
from tests.support.postgres import query
from tests.support.waiting import TIMEOUT

pytestmark = pytest.mark.anyio

TYPES = {"INTEGER": "bigint", "TEXT": "text COLLATE C", "REAL": "double precision", "BLOB": "bytea"}


def sqlite_shape(home):
    tables = "FROM sqlite_master AS t, {} WHERE t.type = 'table' AND t.name NOT GLOB 'sqlite_*'"
    columns = 'SELECT t.name, c.cid + 1, c.name, c.type, c."notnull" OR c.pk > 0 '
    keys = "SELECT t.name, (SELECT group_concat(name, ', ') FROM (SELECT name FROM pragma_table_info(t.name) "
    keys += "WHERE pk ORDER BY pk)) AS key, 1, 0 " + tables.format("(SELECT 1)") + " AND key IS NOT NULL"
    indexes = (
        "SELECT t.name, (SELECT group_concat(name, ', ') FROM pragma_index_info(i.name)), i.\"unique\", i.partial "
    )
    found = on_sqlite(home, columns + tables.format("pragma_table_info(t.name) AS c"))
    return (
        {(table, place, name, TYPES[kind], required) for table, place, name, kind, required in found},
        {*on_sqlite(home, keys), *on_sqlite(home, indexes + tables.format("pragma_index_list(t.name) AS i"))},
    )


def postgres_shape(url):
    columns = """
        SELECT table_name, ordinal_position, column_name, concat(data_type, ' COLLATE ' || collation_name),
            is_nullable = 'NO'
        FROM information_schema.columns WHERE table_schema = 'public'
    """
    indexes = query(url, "SELECT tablename, indexdef FROM pg_indexes WHERE schemaname = 'public'")
    return (
        {row for row in query(url, columns) if row[0] not in OWN_TABLES},
        {
            (table, re.search(r"btree \((.*?)\)", text)[1].replace('"', ""), "UNIQUE" in text, "WHERE" in text)
            for table, text in indexes
            if table not in OWN_TABLES
        },
    )


async def test_both_schemas_have_the_same_tables_columns_and_indexes(proxy, journals, database):
    await journals.open()
    await journals.open(database)
    columns, indexes = sqlite_shape(proxy.home)
    assert ("calls", 2, "id", "text COLLATE C", True) in columns
    assert ("calls", "key", True, True) in indexes
    assert postgres_shape(database) == (columns, indexes)


def test_the_schema_says_what_each_column_index_and_constraint_is_for():
    for path in Path(schema.__file__).with_name("sql").glob("*.sql"):
        lines = path.read_text().splitlines()
        for above, line in pairwise(lines):
            if re.match(r"CREATE|    CONSTRAINT|    PRIMARY KEY", line):
                assert above.strip().startswith("--"), line
            elif re.match(r"    [a-z_]+ +[A-Z]", line):
                assert " -- " in line, line


async def test_a_newer_journal_is_refused_untouched(store, proxy, journals):
    await journals.open()
    await journals.close()
    run_on(proxy, "PRAGMA user_version = 99", "UPDATE journal_format SET version = 99")
    with pytest.raises(JournalError, match="format version 99") as refused:
        await journals.open()
    assert refused.value.code == "journal_too_new"
    assert run_on(proxy, "PRAGMA user_version", "SELECT version FROM journal_format") == [(99,)]


async def test_a_worker_stops_writing_when_a_newer_one_upgrades_the_journal(proxy, journal):
    await journal.write(count_up)
    run_on(proxy, "PRAGMA user_version = 99", "UPDATE journal_format SET version = 99")
    for _ in range(2):
        with pytest.raises(JournalError, match="format version 99"):
            await journal.write(count_up)
    assert run_on(proxy, "SELECT value FROM facts WHERE name = 'test/count'") == [("1",)]


async def test_someone_elses_tables_are_left_alone(journals, database):
    query(database, "CREATE TABLE history (title text)")
    with pytest.raises(JournalError, match="not a journal's"):
        await journals.open(database)
    assert query(database, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("history",)]


async def test_a_synced_write_reaches_the_disk_on_sqlite_and_no_other_waits_for_it(proxy, journals):
    trace = proxy.root / "trace"
    body = """
        for sync in (False, True, False, True):
            os.write(1, b"begin")
            await journal.write(lambda tx: tx.set_fact("test", time.time()), sync=sync)
            os.write(1, b"done")
    """
    strace = [tools.program("strace"), "-f", "-y", "-o", trace, "-e", "trace=fsync,fdatasync,write"]
    process, log = journals.spawn(body, under=strace)
    assert process.wait(3 * TIMEOUT) == 0, log.read_text()
    writes = re.findall(r'"begin"(.*?)"done"', trace.read_text(), re.DOTALL)
    synced = [bool(re.search(r"sync\(\d+<.*journal.db-wal>", calls)) for calls in writes]
    assert synced == [False, True, False, True]
