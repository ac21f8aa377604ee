"""Starting a courier when a notifier has notices due. Each worker has a dispatcher, and so has each command.

It only looks at the journal, and only when there is news. A courier is a process of its own, which nobody waits for.
So a notifier that hangs delays nothing, and a notice still goes when the process that came to owe it exits at once.
"""

import asyncio
import logging
import os
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import anyio
from msgspec import Struct
from msgspec.structs import replace

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import jsontext
from mcp_durable.core.attention import CLAIM, SETTLING_TIME, NotifierState
from mcp_durable.evidence.notify.notifiers import Notifier
from mcp_durable.journal import Commit, Journal, JournalError, Tx
from mcp_durable.platform import detaching
from mcp_durable.platform.tasks import owned_tasks

logger = logging.getLogger(__name__)

_LAST_LOOK = 1.0
_AFTER_A_FAULT = 5.0


class Errand(Struct):
    """What a courier is told on its standard input, since it holds secrets."""

    notifier: Notifier
    store: str | None


class _Named(NamedTuple):
    errand: Errand
    network: Mapping[str, str]


def worth_waiting(state: NotifierState) -> float:
    """How long a courier waits for a notice to come due. Trying again after a failure is left to the workers."""
    return 0 if state.failures else SETTLING_TIME + 1


class Dispatcher:
    def __init__(self, journal: Journal, home: Path) -> None:
        self._journal = journal
        self._home = home
        self._named: dict[str, list[_Named]] = {}
        """By workspace."""
        self._left: set[str] = set()
        self._wake = asyncio.Event()
        self._may_owe = False
        """Notices may be waiting that no courier has been started for."""
        journal.subscribe(self._committed)

    def use(self, workspace: str, notifiers: list[Notifier], settings: Settings, network: Mapping[str, str]) -> None:
        """`network` has the variables by which that workspace reaches other machines."""
        store = settings.store.get_secret_value() if settings.store else None
        if not self._may_owe:
            self._named = {name: named for name, named in self._named.items() if name not in self._left}
            self._left.clear()
        self._named[workspace] = [_Named(Errand(each, store), network) for each in notifiers]

    def leave(self, workspace: str) -> None:
        """Its notifiers stay until a change at which nothing is owed, so that its last notices are sent."""
        self._left.add(workspace)

    def look_soon(self) -> None:
        if any(self._named.values()):
            self._may_owe = True
            self._wake.set()

    def _committed(self, commit: Commit) -> None:
        if commit.concern.notices:
            self.look_soon()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """At its end, what is not due soon stays in the journal for the next worker."""
        try:
            async with owned_tasks() as tasks:
                tasks.start_soon(self._run)
                yield
        finally:
            if self._may_owe:
                with anyio.move_on_after(_LAST_LOOK, shield=True), suppress(JournalError):
                    await self._dispatch(leaving=True)

    async def follow_others(self) -> None:
        """For a worker. A command tells only of what it has itself come to owe."""
        with self._journal.news.listen(self.look_soon):
            self.look_soon()
            await anyio.sleep_forever()

    async def _run(self) -> None:
        pause: float | None = None
        while True:
            with anyio.move_on_after(pause):
                await self._wake.wait()
            self._wake.clear()
            try:
                pause = await self._dispatch(leaving=False)
            except JournalError:  # whoever makes calls reports it
                pause = _AFTER_A_FAULT
            self._may_owe = pause is not None or self._wake.is_set()

    async def _dispatch(self, *, leaving: bool) -> float | None:
        """Returns how soon to look again, should there be no news."""
        by_mark = {each.errand.notifier.mark: each for named in self._named.values() for each in named}
        owed = await self._journal.read(
            lambda tx: [each for each in by_mark if tx.owed_notices.due_in(each) is not None]
        )
        pauses = [await self._dispatch_to(by_mark[mark], leaving=leaving) for mark in owed]
        return min((pause for pause in pauses if pause is not None), default=None)

    async def _dispatch_to(self, named: _Named, *, leaving: bool) -> float | None:
        notifier = named.errand.notifier

        def claim(tx: Tx) -> tuple[bool, float | None]:
            """In a write, since a courier gives up its claim in the one in which it finds nothing more to send."""
            state = notifier.state(tx)
            if (ready_in := notifier.ready_in(tx, state)) is None:
                return False, None
            if state.claimed_for(tx.now) or ready_in > (worth_waiting(state) if leaving else 0):
                return False, max(state.claimed_for(tx.now), ready_in) + 0.01
            notifier.store(tx, replace(state, claimed_until=tx.now + CLAIM, courier=None))
            return True, CLAIM

        def claimed(outcome: tuple[bool, float | None]) -> None:
            """Straight from the commit, so that no exit comes between the claim and its courier."""
            if outcome[0]:
                self._start_courier(named)

        _, pause = await self._journal.write(claim, locking=notifier.lock, then=claimed)
        return pause

    def _start_courier(self, named: _Named) -> None:
        command = [sys.executable, "-P", "-m", "mcp_durable.evidence.notify", str(self._home)]
        try:
            courier = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={**os.environ, **named.network},
                cwd=self._home,
                **detaching.apart(),
            )
            threading.Thread(target=courier.wait, daemon=True).start()
            assert courier.stdin
            with courier.stdin as errand:
                errand.write(jsontext.encode(named.errand))
        except OSError as error:
            logger.warning("Notices for %s must wait: %s", named.errand.notifier.name, error.strerror)
