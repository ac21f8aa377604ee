"""Leases on the database's clock.

A lease that lapsed while nobody could renew it proves nothing. So after an outage every worker gets a full lease
in which to come back.
"""

import time

from mcp_durable.journal import schema
from mcp_durable.journal.store import LEASE, Row

CLOCK = """
    date_part('epoch', clock_timestamp()), date_part('epoch', pg_postmaster_start_time()),
    (SELECT max(version) FROM journal_format)
"""
"""Columns to select, for `Leases.note_clock`."""


class Leases:
    def __init__(self, description: str) -> None:
        self._description = description
        self.renews = False
        """This process is a worker, so a long gap between its commits means that it was cut off, or asleep."""
        self.cut_off = False
        self.committed_at: float | None = None
        self._back_at = 0.0
        self._offset = time.time() - time.monotonic()

    def note_clock(self, clock: Row) -> float:
        """Returns the time. It refuses a journal that a newer replica has upgraded since it was opened."""
        now, started_at, version = clock
        schema.refuse_newer(version or 0, self._description)
        silent = self.renews and self.committed_at is not None and now - self.committed_at > LEASE / 2
        self._back_at = max(self._back_at, now if self.cut_off or silent else started_at)
        self.cut_off, self._offset = False, now - time.monotonic()
        return float(now)

    @property
    def about_now(self) -> float:
        """By the latest reading of the database's clock. A worker has one at least with each renewal."""
        return time.monotonic() + self._offset

    def lives(self, lease_until: float, now: float) -> bool:
        return now < max(lease_until, self._back_at + LEASE)
