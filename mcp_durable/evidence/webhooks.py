"""Posting notices from an outbox.

Each notice is a row with its own schedule, so one that the receiver chokes on holds up no other.
"""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from mcp_durable.catalog.settings import Webhook
from mcp_durable.core import jsontext
from mcp_durable.core.backoff import backoff
from mcp_durable.core.units import DAY, HOUR, MINUTE
from mcp_durable.evidence import notices, outbox
from mcp_durable.evidence.posting import Poster, Unreachable
from mcp_durable.evidence.story import steps_in
from mcp_durable.evidence.telemetry import check_url
from mcp_durable.journal import Journal, NoticeRow, NoticeRows, Tx
from mcp_durable.platform.tasks import owned_tasks

logger = logging.getLogger(__name__)

GIVE_UP_AFTER = 3 * DAY
GONE_FOR = DAY
MOST_WAITING = 100_000
_TIMEOUT = 15.0
_BATCH = 64
_LANES = 8
_EVENTS = 500


class _Gathered(NamedTuple):
    """The notices of the events past `after`, up to `last`."""

    after: int
    last: int
    rows: list[NoticeRow]


@dataclass
class _Round:
    """What came of one claimed batch."""

    ends: float = field(default_factory=lambda: time.monotonic() + outbox.CLAIM / 2)
    taken: list[NoticeRow] = field(default_factory=list)
    failed: list[tuple[NoticeRow, float]] = field(default_factory=list)
    """Each with the pause that the receiver asked for."""
    problem: str | None = None
    unreachable: bool = False
    gone: str | None = None
    """The receiver answered 410, to the entries that have this digest."""


class Receiver:
    """The configured entries that share a URL and a role."""

    def __init__(
        self, journal: Journal, hooks: Sequence[tuple[Webhook, bytes]], worker_id: str, environ: Mapping[str, str]
    ) -> None:
        first = hooks[0][0]
        self._journal = journal
        self.hooks = hooks
        self._mark = jsontext.digest(first.url, journal.key)
        self._outbox = outbox.Outbox(self._mark + "-escalation" * first.escalation, "webhook", first.url, worker_id)
        self.name = self._outbox.name
        self._gone_fact = f"gone/{self.name}"
        self._poster = Poster(first.url, _TIMEOUT, environ)
        self._refusing = False
        journal.write(self._outbox.open, owed=True)  # queued now, so ahead of this worker's first call

    def _rows(self, tx: Tx) -> NoticeRows:
        return tx.notices(self._outbox.name)

    @property
    def _entries(self) -> str:
        return jsontext.digest([[key.hex(), hook.events] for hook, key in self.hooks], self._journal.key)

    def _is_gone(self, tx: Tx) -> bool:
        """It has answered 410. That holds for every worker, for a day or until its entry is edited."""
        gone = tx.fact(self._gone_fact)
        return gone is not None and gone["entries"] == self._entries and tx.now - gone["at"] < GONE_FOR

    def _gather(self, tx: Tx) -> _Gathered | None:
        after = self._outbox.place(tx).after
        if not (events := tx.events_after(after, _EVENTS)):
            return None
        rows = []
        for step in steps_in(tx, events):
            news = notices.news_of(step)
            if news is None or self._mark not in step.call.checkpoint.webhooks:
                continue
            if any(notices.hears(hook, step, news) for hook, _ in self.hooks):
                notice_id = "msg_" + jsontext.digest([self._outbox.name, step.call.id, step.call.version])
                record = {"id": notice_id, "call": step.call.id, "news": news, "body": notices.body_of(step, news)}
                rows.append(NoticeRow(step.seq, min(step.at, tx.now), record))
        return _Gathered(after, events[-1].seq, rows)

    def _enqueue(self, tx: Tx, gathered: _Gathered) -> int:
        """How many old notices had to make room."""
        after, last, rows = gathered
        place, waiting = self._outbox.place(tx), self._rows(tx)
        if place.after != after:
            return 0
        if rows and self._is_gone(tx):
            self._outbox.store(tx, replace(place, after=last, dropped=place.dropped + len(rows)))
            return 0
        for row in rows:
            waiting.put(row)
        excess = max(waiting.count() - MOST_WAITING, 0) if rows else 0
        if excess:
            waiting.remove_oldest(excess)
        self._outbox.store(tx, replace(place, after=last, dropped=place.dropped + excess))
        return excess

    def _pause(self, tx: Tx) -> float | None:
        """How long until there is a notice for this worker to post."""
        if (due_at := self._rows(tx).next_due()) is None:
            return None
        if self._outbox.taken(tx, self._outbox.place(tx)):
            return outbox.LOOK_AGAIN
        return max(due_at - tx.now, 0)

    def _claim(self, tx: Tx) -> list[NoticeRow]:
        due = self._rows(tx).due(_BATCH)
        return due if due and self._outbox.claim(tx) else []

    def _settle(self, tx: Tx, done: _Round) -> int:
        """How many notices were given up."""
        waiting, given_up = self._rows(tx), 0
        for row in done.taken:
            waiting.remove(row.event_seq)
        for row, asked in done.failed:
            tries, since = row.record.get("tries", 0), row.record.get("failing_since", tx.now)
            if tx.now - since > GIVE_UP_AFTER:
                waiting.remove(row.event_seq)
                given_up += 1
            else:
                due_at = tx.now + max(backoff(tries, 1, 10 * MINUTE), min(asked, HOUR))
                waiting.put(
                    NoticeRow(row.event_seq, due_at, {**row.record, "tries": tries + 1, "failing_since": since})
                )
        unwanted = waiting.count() if done.gone else 0
        if done.gone:
            waiting.remove_oldest(unwanted)
            tx.set_fact(self._gone_fact, {"entries": done.gone, "at": tx.now})
        self._outbox.release(tx, sent=len(done.taken), dropped=given_up + unwanted, problem=done.problem)
        return given_up

    async def _post(self, row: NoticeRow, done: _Round) -> None:
        body, entries = row.record["body"].encode(), self._entries
        secret = next((key for hook, key in self.hooks if row.record["news"] in hook.events), self.hooks[0][1])
        try:
            reply = await self._poster.post(body, notices.headers_for(row.record["id"], body, secret, time.time()))
        except Unreachable as error:
            done.problem, done.unreachable = error.message, True
            done.failed.append((row, 0))
            return
        if 200 <= reply.status < 300:
            done.taken.append(row)
        elif reply.status == HTTPStatus.GONE:
            done.gone = entries
            done.problem = f"{self._outbox.target} answered HTTP 410, so its notices are dropped for a day"
        elif not done.gone:
            done.problem = f"{self._outbox.target} answered HTTP {reply.status}"
            done.failed.append((row, reply.retry_after))

    async def _post_all(self, rows: list[NoticeRow]) -> _Round:
        """Calls side by side; each call's own notices in order."""
        by_call: dict[str, list[NoticeRow]] = {}
        for row in rows:
            by_call.setdefault(row.record["call"], []).append(row)
        calls, done = iter(by_call.values()), _Round()

        async def lane() -> None:
            for row in (row for own in calls for row in own):
                if done.unreachable or done.gone or time.monotonic() > done.ends:
                    return
                await self._post(row, done)

        try:
            async with owned_tasks() as tasks:
                for running in [tasks.start_soon(lane) for _ in range(_LANES)]:
                    await running.wait()
        finally:  # also when a last flush runs out of time: what was taken is not sent again
            settled = self._journal.write(partial(self._settle, done=done), locking=self._outbox.lock)
        if given_up := await settled:
            logger.warning("Gave up %d notices that %s had not taken in three days.", given_up, self._outbox.target)
        return done

    async def send(self) -> float | None:
        """Post what is due. Returns how long to wait for more, or `None` if that takes a new event."""
        while True:
            had_events = await self._queue_new_notices()
            pause = await self._journal.read(self._pause)
            rows = await self._journal.write(self._claim, locking=self._outbox.lock) if pause == 0 else []
            if rows:
                self._report(await self._post_all(rows))
            elif not had_events:
                return pause

    async def _queue_new_notices(self) -> bool:
        gathered = await self._journal.read(self._gather)
        if gathered is None:
            return False
        if excess := await self._journal.write(partial(self._enqueue, gathered=gathered), locking=self._outbox.lock):
            logger.warning("The outbox for %s is full: dropped its %d oldest notices.", self._outbox.target, excess)
        return True

    def _report(self, done: _Round) -> None:
        if done.unreachable:
            raise Unreachable(done.problem or "")
        if done.gone:
            logger.warning("A webhook is gone: %s, or until its entry is edited.", done.problem)
        elif done.problem and not self._refusing:
            logger.warning("A webhook will be tried again: %s.", done.problem)
        self._refusing = done.problem is not None

    async def close(self) -> None:
        await self._poster.close()


def grouped(hooks: Sequence[Webhook]) -> dict[tuple[str, bool], list[tuple[Webhook, bytes]]]:
    """Each with its key, by receiver. Raises `ConfigError` for a URL or a secret that cannot be used."""
    groups: dict[tuple[str, bool], list[tuple[Webhook, bytes]]] = {}
    for index, hook in enumerate(hooks):
        check_url(hook.url, f"durable.webhooks[{index}].url")
        secret = notices.secret_of(hook, f"durable.webhooks[{index}].secret")
        groups.setdefault((hook.url, hook.escalation), []).append((hook, secret))
    return groups
