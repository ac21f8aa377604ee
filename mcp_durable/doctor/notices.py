"""Whether notices can arrive. It sends none: `notify test` does."""

import os
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.attention import NotifierState
from mcp_durable.core.errors import DurableError
from mcp_durable.core.plain import counted
from mcp_durable.doctor.checks import Check, Status
from mcp_durable.evidence.notify import notifiers, sending
from mcp_durable.evidence.notify.notifiers import DESKTOP, Notifier
from mcp_durable.journal import Journal, JournalError
from mcp_durable.platform import desktop

_TRY = "`mcp-durable notify test` sends one."


def _check(name: str, status: Status, detail: str, advice: str | None = None) -> Check:
    return Check("system", "notices", status, f"{name}: {detail}", advice, {"notifier": name})


def _without_desktop(settings: Settings) -> Check:
    if switch := notifiers.desktop_switch(settings, os.environ):
        return _check(DESKTOP, "skipped", f"switched off by {switch}")
    advice = None if settings.notify else "Nothing tells you that a call waits. Set durable.notify to be told."
    return _check(DESKTOP, "skipped", "none was found here", advice)


def _is_found_from_editors(notifier: Notifier, environ: Mapping[str, str]) -> bool:
    found = desktop.find({name: environ[name] for name in ("HOME",) if name in environ})
    return found is not None and found.partition(",")[0] == notifier.address.partition(",")[0]


async def _check_notifier(notifier: Notifier, journal: Journal | None) -> Check:
    if problem := await sending.check(notifier):
        # Nobody asked for the desktop's, and a server often has a bus with no desktop.
        return _check(notifier.name, "warning" if notifier.is_desktop else "failed", f"{problem}.")
    state, waiting = NotifierState(), 0
    with suppress(JournalError):
        if journal:
            state, waiting = await journal.read(lambda tx: (notifier.state(tx), tx.owed_notices.count(notifier.mark)))
    if state.problem and waiting:
        detail = f"at the last try {state.problem}, which leaves {counted(waiting, 'notice')} waiting."
        return _check(notifier.name, "failed", detail, _TRY)
    if not notifier.is_desktop:
        return _check(notifier.name, "ok", "Apprise can use its URL.", _TRY)
    if not _is_found_from_editors(notifier, os.environ):
        advice = f"If your editor's calls raise no notice, pass {desktop.BUS_VARIABLE} on in its entries' env."
        return _check(DESKTOP, "warning", "it is found only by a variable, which some editors drop.", advice)
    return _check(DESKTOP, "ok", "it can show notices.", _TRY)


async def check_notices(settings: Settings, home: Path) -> list[Check]:
    if not notifiers.of(settings, os.environ, b""):
        return [_without_desktop(settings)]
    async with AsyncExitStack() as stack:
        journal = None
        with suppress(DurableError):  # the journal's own check says why
            journal = await Journal.open(home, settings)
            stack.push_async_callback(journal.close)
        found = notifiers.of(settings, os.environ, journal.key if journal else b"")
        checks = [] if any(each.is_desktop for each in found) else [_without_desktop(settings)]
        return checks + [await _check_notifier(each, journal) for each in found]
