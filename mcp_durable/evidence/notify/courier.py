"""The process that sends one notifier's notices, and exits.

One courier at a time has a notifier's claim. It reads each call again before it tells of it, and records each notice
as soon as it has gone. Only a courier that is killed between those two leaves a notice to be sent twice.
"""

import asyncio
import logging
import os
import sys
from pathlib import Path
from typing import NamedTuple

import anyio
import msgspec
from msgspec.structs import replace
from pydantic import SecretStr

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import attention, jsontext
from mcp_durable.core.attention import CLAIM, Need
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.evidence import logs
from mcp_durable.evidence.notify import sending, wording
from mcp_durable.evidence.notify.dispatcher import Errand, worth_waiting
from mcp_durable.evidence.notify.notifiers import Notifier
from mcp_durable.evidence.notify.wording import Commands, Notice
from mcp_durable.journal import Journal, OwedNotice, Tx
from mcp_durable.platform import programs
from mcp_durable.platform.tasks import owned_tasks

logger = logging.getLogger(__name__)

_MOST_IN_A_SUMMARY = 2000
_BETWEEN_LOOKS = 1.0


class _Telling(NamedTuple):
    notice: Notice
    about: dict[OwedNotice, Need]


class Courier:
    def __init__(self, journal: Journal, notifier: Notifier, commands: Commands) -> None:
        self._id = os.urandom(8).hex()
        self._journal = journal
        self._notifier = notifier
        self._commands = commands

    async def run(self) -> None:
        async with owned_tasks() as tasks:
            tasks.start_soon(self._keep_claim)
            while (pause := await self._journal.write(self._claim, locking=self._notifier.lock)) is not None:
                if pause:
                    await anyio.sleep(min(pause, _BETWEEN_LOOKS))
                else:
                    await self._send_due()

    def _claim(self, tx: Tx) -> float | None:
        """How long until there is a notice to send. `None`, and no claim, if this courier is not to wait for one."""
        state = self._notifier.state(tx)
        if state.claimed_for(tx.now) and state.courier not in (None, self._id):
            return None
        ready_in = self._notifier.ready_in(tx, state)
        if ready_in is None or ready_in > worth_waiting(state):
            self._notifier.store(tx, replace(state, claimed_until=0, courier=None))
            return None
        self._notifier.store(tx, replace(state, claimed_until=tx.now + CLAIM, courier=self._id))
        return ready_in

    async def _keep_claim(self) -> None:
        def renew(tx: Tx) -> None:
            if (state := self._notifier.state(tx)).courier == self._id:
                self._notifier.store(tx, replace(state, claimed_until=tx.now + CLAIM))

        while True:
            await anyio.sleep(CLAIM / 4)
            await self._journal.write(renew, locking=self._notifier.lock)

    async def _send_due(self) -> None:
        """One notice, so that the next is about its call as it is by then."""
        telling, needless = await self._journal.read(self._compose)
        problem = await sending.send(self._notifier, telling.notice) if telling else None

        def record(tx: Tx) -> str | None:
            for each in needless:
                tx.owed_notices.drop(each)
            return self._record(tx, telling.about, problem) if telling else None

        if words := await self._journal.write(record, locking=self._notifier.lock, sync=True):
            logger.warning("%s", words)

    def _compose(self, tx: Tx) -> tuple[_Telling | None, list[OwedNotice]]:
        """Also those whose calls need nobody any more."""
        needy: dict[OwedNotice, tuple[Call, Need]] = {}
        due = tx.owed_notices.due(self._notifier.mark, _MOST_IN_A_SUMMARY)
        for owed in due:
            if (call := tx.calls.get(owed.call_id)) and (need := attention.need_of(call)):
                needy[owed] = call, need
        needless = [owed for owed in due if owed not in needy]
        if not needy:
            return None, needless
        if not self._notifier.state(tx).tells_separately(len(needy), tx.now):
            summary = wording.of_many(list(needy.values()), self._commands)
            return _Telling(summary, {owed: need for owed, (_, need) in needy.items()}), needless
        owed, (call, need) = next(iter(needy.items()))
        notice = wording.of_call(call, need, _arguments_to_tell(tx, call), self._commands)
        return _Telling(notice, {owed: need}), needless

    def _record(self, tx: Tx, told: dict[OwedNotice, Need], problem: str | None) -> str | None:
        """Returns what to log: once for each outage, and whatever is given up."""
        state = self._notifier.state(tx).after_notice(len(told), problem, tx.now)
        self._notifier.store(tx, state)
        if problem is None:
            for each, need in told.items():
                tx.owed_notices.mark_told(each, need)
            return None
        too_old, given_up = tx.clock.ago(tx.now, attention.GIVE_UP_AFTER), 0
        for each in tx.owed_notices.due(self._notifier.mark, _MOST_IN_A_SUMMARY):  # the rest would fare no better
            if each.owed_at < too_old:
                tx.owed_notices.drop(each)
                given_up += 1
            else:
                tx.owed_notices.put_off(each, tx.now + state.retry_after())
        if given_up:
            return f"Gave up {given_up} notices for {self._notifier.name} after three days: {problem}."
        return f"Notices for {self._notifier.name} will be tried again: {problem}." if state.failures == 1 else None


def _arguments_to_tell(tx: Tx, call: Call) -> JsonObject | None:
    """Never an undo's, which may be what a file held."""
    if call.compensates or not call.checkpoint.notify_arguments or call.rule.record == "digests":
        return None
    request = tx.calls.read_payload(call.id, "request")
    return None if request is None else request.get("arguments") or {}


def _program() -> list[str]:
    """By its name alone only where it is linked into the `PATH`. A terminal has not activated this environment."""
    script = programs.our_script()
    if script is None:
        return [sys.executable, "-m", "mcp_durable"]
    found = programs.find("mcp-durable", os.environ, os.getcwd())
    return ["mcp-durable" if found and Path(found) != script and script.samefile(found) else str(script)]


async def _deliver(home: Path, errand: Errand) -> None:
    journal = await Journal.open(home, Settings.model_construct(store=SecretStr(errand.store or "sqlite")))
    try:
        await Courier(journal, errand.notifier, Commands(_program(), str(home), not errand.store)).run()
    finally:
        await journal.close()


def run(home: str, errand: bytes) -> None:
    if not os.path.isdir(home):  # it has been removed meanwhile, and must not be made anew
        return
    logs.configure(Path(home))
    try:
        asyncio.run(_deliver(Path(home), msgspec.convert(jsontext.loads(errand), Errand)))
    except DurableError as error:
        logger.warning("Notices must wait: %s", error.message)
    except Exception:
        logger.exception("Sending notices failed unexpectedly")
