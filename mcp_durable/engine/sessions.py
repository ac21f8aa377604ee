"""HTTP sessions in the journal, as the gateway sees them.

It queues each step for its session. What a stored session or a letter means for a client is left to the gateway.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import anyio

from mcp_durable.core.sessions import URGENT_FOR, Cancel, Handshake, Letter, SessionState
from mcp_durable.engine import ids
from mcp_durable.engine.callers import Caller
from mcp_durable.engine.run.mailbox import Mailbox
from mcp_durable.engine.run.presence import Presence
from mcp_durable.engine.steps import sessions as steps
from mcp_durable.engine.steps.sessions import Holder, NewCopy, Stored
from mcp_durable.journal import Journal, JournalError, Tx

__all__ = ["Holder", "NewCopy", "Stored", "StoredSessions"]

T = TypeVar("T")

_BETWEEN_LOOKS = 0.01
_LONGEST_WAIT = 2.0


class StoredSessions:
    def __init__(self, journal: Journal, presence: Presence, mailbox: Mailbox) -> None:
        self.subscribe_to_letters = mailbox.subscribe
        self.are_shared = journal.leases
        """Other replicas are to be expected. On SQLite a session is taken for one worker's, until that is told."""
        self._journal = journal
        self._presence = presence

    def holder(self, session_id: str, caller: Caller) -> Holder:
        return Holder(ids.token_digest(session_id), self._presence.worker_id, caller.chain[0].id)

    def new_connection_id(self) -> str:
        return ids.new_id("n")

    @property
    def are_at_hand(self) -> bool:
        """While the journal is failing, a replica goes by its own copy."""
        return not (self._journal.fault or self._journal.stalled)

    async def committed(self, write: asyncio.Future[T]) -> T | None:
        """Wait for an owed write, though not for long: its session is served here all the same."""
        if self.are_at_hand:
            with anyio.move_on_after(_LONGEST_WAIT), suppress(JournalError):
                return await asyncio.shield(write)
        return None

    def _write(self, holder: Holder, step: Callable[[Tx, Holder], T], **how: Any) -> asyncio.Future[T]:
        return self._journal.write(lambda tx: step(tx, holder), locking=holder.tree, **how)

    def begin(self, holder: Holder, caller: Caller, connection_id: str, handshake: Handshake) -> asyncio.Future[bool]:
        def begin(tx: Tx, holder: Holder) -> bool:
            self._presence.enrol_if_new(tx)
            steps.begin(tx, holder, caller.envelope.id, connection_id, handshake)
            return True

        return self._write(holder, begin, owed=True)

    async def look(self, holder: Holder, subscription_changes: int = 0) -> Stored | None:
        """Once every replica has acted on what its client has said so far, or has had the time to."""
        look = partial(steps.look, holder=holder, subscription_changes=subscription_changes)
        give_up = time.monotonic() + URGENT_FOR
        while (stored := await self._journal.look_up(look)) and stored.row.has_urgent_letters:
            if time.monotonic() > give_up:
                break
            await anyio.sleep(_BETWEEN_LOOKS)
        return stored

    async def copy(self, holder: Holder, number: int | None = None) -> NewCopy | None:
        def copy(tx: Tx, holder: Holder) -> NewCopy | None:
            self._presence.enrol_if_new(tx)
            return steps.copy(tx, holder, number)

        return await self._write(holder, copy)

    def change(
        self, holder: Holder, changed: Callable[[SessionState], SessionState]
    ) -> asyncio.Future[SessionState | None]:
        return self._write(holder, partial(steps.change, changed=changed, letter=Letter("changed")), owed=True)

    def subscribe(self, holder: Holder, uri: str, *, wanted: bool) -> asyncio.Future[SessionState | None]:
        return self._write(holder, partial(steps.subscribe, uri=uri, wanted=wanted), owed=True)

    def cancel(
        self, holder: Holder, request_id: str | int, reason: str | None, arrived: float, *, pass_on: bool
    ) -> asyncio.Future[SessionState | None]:
        """`arrived` is by the monotonic clock. When a cancel came can show that it is a timeout."""

        def note(tx: Tx, holder: Holder) -> SessionState | None:
            cancel = Cancel(request_id, reason, tx.now - (time.monotonic() - arrived))
            letter = Letter("cancelled", cancel) if pass_on else None
            return steps.change(tx, holder, lambda state: state.with_cancel(cancel), letter)

        return self._write(holder, note, owed=True)

    def tell(self, holder: Holder, letter: Letter) -> asyncio.Future[bool]:
        return self._write(holder, partial(steps.tell, letter=letter))

    def touch(self, holder: Holder) -> None:
        self._write(holder, lambda tx, holder: tx.sessions.touch(holder.key), patient=True)

    def end(self, holder: Holder, reason: str) -> asyncio.Future[bool]:
        return self._write(holder, partial(steps.end, reason=reason), owed=True)

    async def end_if_callers(self, holder: Holder, caller: Caller, reason: str) -> bool:
        """For one that this worker has no copy of."""
        return await self._write(holder, partial(steps.end, reason=reason, envelope_id=caller.envelope.id))

    def drop_copy(self, holder: Holder, last_reason: str | None) -> None:
        self._write(holder, partial(steps.drop_copy, last_reason=last_reason), owed=True, patient=True)
