"""Queries on workers. A row stands for one workspace of a worker."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from mcp_durable.core.workers import WorkerRecord, worker_of
from mcp_durable.journal.codec import decode_worker, encode
from mcp_durable.journal.news import Concern
from mcp_durable.journal.store import LEASE, Sql, Store


@dataclass(frozen=True)
class WorkerRow:
    id: str
    alive: bool
    lease_until: float
    pings: int
    pongs: int
    stop: bool
    record: WorkerRecord

    @property
    def worker(self) -> str:
        return worker_of(self.id)


class TreePing(NamedTuple):
    worker_id: str
    tree: str | None
    """`None` for every tree."""
    number: int


class WorkerRows:
    def __init__(self, sql: Sql, store: Store, concern: Concern) -> None:
        self._sql = sql
        self._store = store
        self._concern = concern

    def all(self) -> list[WorkerRow]:
        rows = self._sql.rows("SELECT id, lease_until, pings, pongs, stop, record FROM workers ORDER BY id")
        lives = cache(self._store.lives)  # on SQLite it opens a file, which a worker's rows share
        return [
            WorkerRow(
                worker_id,
                lives(worker_of(worker_id), lease_until if self._store.leases else 0, self._sql.now),
                lease_until,
                pings,
                pongs,
                bool(stop),
                decode_worker(record),
            )
            for worker_id, lease_until, pings, pongs, stop, record in rows
        ]

    def exists(self, worker_id: str) -> bool:
        if (locked := self._sql.locked) and worker_id in locked.workers:
            return True
        return self._sql.finds("SELECT 1 FROM workers WHERE id = ?", (worker_id,))

    def announce(self, worker_id: str, record: WorkerRecord) -> None:
        """Register, renew the lease, and answer every ping so far."""
        self._sql.run(
            "INSERT INTO workers (id, lease_until, record) VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE "
            "SET lease_until = excluded.lease_until, record = excluded.record, pongs = workers.pings",
            (worker_id, self._sql.now + LEASE, encode(record)),
        )

    def describe(self, worker_id: str, record: WorkerRecord) -> None:
        self._sql.run("UPDATE workers SET record = ? WHERE id = ?", (encode(record), worker_id))

    def ping(self, worker_id: str) -> int:
        """Ask a worker to show life. It has once its `pongs` reach the number returned."""
        self._sql.run("UPDATE workers SET pings = pings + 1 WHERE id = ?", (worker_id,))
        self._concern.asked.add(worker_id)
        rows = self._sql.rows("SELECT pings FROM workers WHERE id = ?", (worker_id,))
        return int(rows[0][0]) if rows else 0

    def ping_about(self, worker_id: str, tree: str | None) -> TreePing:
        """Ask a worker to commit all that it knows of that tree's requests."""
        place = (worker_id, tree or "")
        counted = "ON CONFLICT (worker, tree) DO UPDATE SET pings = tree_pings.pings + 1"
        self._sql.run(f"INSERT INTO tree_pings VALUES (?, ?, 1, 0) {counted}", place)
        self._concern.asked.add(worker_id)
        [(number,)] = self._sql.rows("SELECT pings FROM tree_pings WHERE worker = ? AND tree = ?", place)
        return TreePing(worker_id, tree, number)

    def open_pings(self) -> list[TreePing]:
        """The latest of each worker and tree, where that has no answer yet."""
        rows = self._sql.rows("SELECT worker, tree, pings FROM tree_pings WHERE pings > pongs")
        return [TreePing(worker_id, tree or None, number) for worker_id, tree, number in rows]

    def answer(self, ping: TreePing) -> None:
        """In a write that locks its tree, and so comes after all that was queued there."""
        query = "UPDATE tree_pings SET pongs = ? WHERE worker = ? AND tree = ? AND pongs < ?"
        self._sql.run(query, (ping.number, ping.worker_id, ping.tree or "", ping.number))

    def is_answered(self, ping: TreePing) -> bool:
        query = "SELECT 1 FROM tree_pings WHERE worker = ? AND tree = ? AND pongs < ?"
        return not self._sql.rows(query, (ping.worker_id, ping.tree or "", ping.number))

    def ask_to_stop(self, worker_ids: list[str]) -> None:
        for (row_id,) in self._sql.rows("SELECT id FROM workers ORDER BY id"):
            if worker_of(row_id) in worker_ids:
                self._sql.run("UPDATE workers SET stop = 1 WHERE id = ?", (row_id,))
                self._concern.asked.add(row_id)

    def remove(self, worker_id: str) -> None:
        """No other write may be under way, since it could be tying a call to this worker."""
        if locked := self._sql.locked:
            locked.require(None)
        self._sql.run("DELETE FROM workers WHERE id = ?", (worker_id,))
        self._sql.run("DELETE FROM tree_pings WHERE worker = ?", (worker_id,))
        self._concern.everyone = True  # it may leave events to seal, or be alive after all
        if not self._store.lives(worker_of(worker_id), 0, self._sql.now):
            self._store.forget(worker_of(worker_id))
