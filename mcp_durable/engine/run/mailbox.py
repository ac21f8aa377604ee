"""The letters that other replicas send to one workspace's copies of HTTP sessions.

A round reads them before it answers a ping. So a replica that has shown life has acted on every cancel that was posted
before it was asked to. A letter is deleted behind the writes that it caused, so one that is gone has taken effect.
"""

import logging
import time
from collections.abc import Callable
from functools import partial

from mcp_durable.core.sessions import Letter
from mcp_durable.journal import Journal, LetterRow, Tx

logger = logging.getLogger(__name__)

Reader = Callable[[str, Letter, float], None]
"""Takes the digest of a session's id, a letter, and what to add to the journal's clock for this process's monotonic."""

_MOST_AT_ONCE = 256


class Mailbox:
    def __init__(self, worker_id: str, journal: Journal) -> None:
        self._worker_id = worker_id
        self._journal = journal
        self._readers: list[Reader] = []
        self._read: set[str] = set()
        """The ids of those that may not be deleted yet."""

    def subscribe(self, reader: Reader) -> None:
        self._readers.append(reader)

    def look(self, tx: Tx) -> list[LetterRow]:
        return tx.sessions.letters(self._worker_id, _MOST_AT_ONCE) if self._readers else []

    def deliver(self, rows: list[LetterRow], now: float) -> None:
        by_tree: dict[str, list[str]] = {}
        for row in rows:
            by_tree.setdefault(row.tree, []).append(row.id)
            if row.id not in self._read:
                self._hand_over(row, time.monotonic() - now)
        has_more = len(rows) == _MOST_AT_ONCE
        self._read = {row.id for row in rows} | (self._read if has_more else set())
        for tree, letter_ids in by_tree.items():
            self._journal.write(
                partial(self._delete, letter_ids=letter_ids, has_more=has_more), locking=tree, owed=True
            )

    def _hand_over(self, row: LetterRow, offset: float) -> None:
        for reader in self._readers:
            try:
                reader(row.session, row.letter, offset)
            except Exception:  # it would spoil every round
                logger.exception("A letter from another replica could not be acted on")

    def _delete(self, tx: Tx, letter_ids: list[str], *, has_more: bool) -> None:
        tx.sessions.delete_letters(self._worker_id, letter_ids, has_more=has_more)
