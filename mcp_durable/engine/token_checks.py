"""Whose token is this, and does its envelope still live? For the gateway, which asks before it serves a request.

An answer grants nothing for later: every transaction that acts for a caller reads its envelopes anew.
"""

from collections.abc import Collection
from functools import partial

from mcp_durable.engine.callers import Caller, death_of, living_chain, token_caller
from mcp_durable.engine.run.waiters import Signal
from mcp_durable.journal import Journal, Tx


class TokenChecks:
    def __init__(self, journal: Journal, may_have_died: Signal) -> None:
        self.may_have_died = may_have_died
        """Woken whenever an envelope ends or expires, whichever process says so."""
        self._journal = journal

    async def caller_for(self, token: str) -> Caller:
        """Raises `BadToken`."""
        return await self._journal.read(partial(token_caller, token=token))

    async def require_living(self, caller: Caller) -> None:
        """Raises `BadToken` once its envelope is dead."""
        await self._journal.read(partial(living_chain, envelope=caller.envelope))

    async def deaths(self, callers: Collection[Caller]) -> dict[str, str]:
        """Why each of these callers' envelopes is dead, by its id. The living are left out."""

        def look(tx: Tx) -> dict[str, str]:
            own = (each.envelope for each in callers)
            found = {each.id: death_of(each, tx.envelopes.chain(each.path), tx.now) for each in own}
            return {envelope_id: why for envelope_id, why in found.items() if why}

        return await self._journal.read(look)
