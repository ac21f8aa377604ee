"""Group commit: several writes in one transaction, each of which can fail alone."""

import logging
from collections.abc import Callable, Sequence

from mcp_durable.journal.store import Sql, Write

logger = logging.getLogger(__name__)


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
            sql.memo.clear()
            sql.run("ROLLBACK TO one_write")
        sql.run("RELEASE one_write")


def finish(batch: Sequence[Write]) -> None:
    for write in batch:
        try:
            write.finish()
        except Exception:  # the others in the batch must still hear of theirs
            logger.exception("Reporting a commit failed unexpectedly")
