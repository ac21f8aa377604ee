"""What PostgreSQL can say of a journal's past.

A dump that is restored, and a database made from a template, get new object ids. A restore of the server's own files
changes nothing that a client can see, so that one takes a person's word: `restore --in-place`.
"""

from collections.abc import Callable

from mcp_durable.core.continuity import Sighting, Testimony
from mcp_durable.journal.store import Sql

PLACE = """
    SELECT concat('postgres:', oid, ':', 'journal_format'::regclass::oid) FROM pg_database
    WHERE datname = current_database()
"""


class CatalogWitness:
    def testify(self, sql: Sql) -> Testimony:
        return Testimony(sql.rows(PLACE)[0][0])

    def begin(self, sql: Sql, key: str) -> str:
        return str(sql.rows(PLACE)[0][0])

    def sightings(self, after: int) -> list[Sighting]:
        return []

    def forget(self, is_gone: Callable[[str], bool]) -> None:
        """It remembers no call."""
