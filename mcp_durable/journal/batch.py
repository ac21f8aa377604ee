"""Group commit: several writes in one transaction, each of which can fail alone."""

from collections.abc import Callable, Sequence

from mcp_durable.journal.queue import Write
from mcp_durable.journal.store import Sql


def run_each(batch: Sequence[Write], begin: Callable[[], Sql], *, fatal: type[Exception]) -> None:
    """Run the work of each write. A `fatal` error ends the transaction, and so is raised."""
    for write in batch:
        sql = begin()
        sql.run("SAVEPOINT one_write")
        try:
            write.run(sql)
            write.error = None
        except fatal:
            raise
        except Exception as error:
            write.error = error
            sql.run("ROLLBACK TO one_write")
        sql.run("RELEASE one_write")
