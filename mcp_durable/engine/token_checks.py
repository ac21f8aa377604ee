"""Whose token is this, and does its envelope still live? For the gateway, which asks before it serves a request.

An answer grants nothing for later: every transaction that acts for a caller reads its envelopes anew.
"""

from collections import OrderedDict
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from mcp_durable.engine.callers import Caller, death_of, living_chain, note_roles, root_caller, token_caller
from mcp_durable.engine.run.waiters import Signal
from mcp_durable.journal import Journal, JournalError, Tx

_MOST_USERS = 10_000


class TokenChecks:
    def __init__(self, journal: Journal, may_have_died: Signal) -> None:
        self.may_have_died = may_have_died
        """Woken whenever an envelope ends or expires, whichever process says so."""
        self._journal = journal
        self._noted: OrderedDict[str, tuple[tuple[str, ...], float | None]] = OrderedDict()
        """The roles and the time of each user's newest token that came here."""

    async def user(self, principal: str, roles: tuple[str, ...], issued_at: float | None) -> Caller:
        """Someone whom the issuer vouches for. Only a new token costs a write."""
        caller, noted = root_caller(principal, roles), self._noted.get(principal)
        if noted == (roles, issued_at) or (noted and issued_at and issued_at < (noted[1] or 0)):
            return caller
        self._noted[principal] = roles, issued_at
        if len(self._noted) > _MOST_USERS:
            self._noted.popitem(last=False)
        with suppress(JournalError):
            note = partial(note_roles, user=caller, issued_at=issued_at)
            await self._journal.write(note, locking=caller.tree, owed=True)
        return caller

    async def caller_for(self, token: str) -> Caller:
        """Raises `BadToken`."""
        return await self._journal.look_up(partial(token_caller, token=token))

    async def require_living(self, delegate: Caller) -> Caller:
        """Returns it with its envelopes as they are now. Raises `BadToken` once its own is dead."""
        return Caller(tuple(await self._journal.look_up(partial(living_chain, envelope=delegate.envelope))))

    async def deaths(self, callers: Collection[Caller]) -> dict[str, str]:
        """Why each of these callers' envelopes is dead, by its id. The living are left out."""

        def look(tx: Tx) -> dict[str, str]:
            own = (each.envelope for each in callers)
            found = {each.id: death_of(each, tx.envelopes.chain(each.path), tx.now) for each in own}
            return {envelope_id: why for envelope_id, why in found.items() if why}

        return await self._journal.read(look)
