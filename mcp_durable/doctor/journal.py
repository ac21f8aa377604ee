"""The journal: where it lies, and whether it can be trusted with a write."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mcp_durable.core import continuity
from mcp_durable.core.plain import counted
from mcp_durable.core.records import gap_record
from mcp_durable.core.states import State
from mcp_durable.core.units import spoken_duration, spoken_size
from mcp_durable.doctor.checks import Check
from mcp_durable.engine.steps import recover
from mcp_durable.journal import CallFilter, Journal, JournalError
from mcp_durable.platform import files, volumes


def check_folder(home: Path, volume: volumes.Volume) -> Check:
    advice = "SQLite can lose commits there. Use a --home on a local disk, or PostgreSQL."
    if volume.is_network:
        return Check("journal", "folder", "failed", f"The home is on a network file system ({volume.kind}).", advice)
    if folder := volumes.synced_folder(home):
        return Check("journal", "folder", "failed", f"The home is inside the synced folder {folder}.", advice)
    kind = volume.kind or "file system unknown"
    return Check("journal", "folder", "ok", f"no sign of a network or synced folder ({kind})")


def check_home(home: Path, *, embedded: bool) -> Iterator[Check]:
    """Nothing for a home that could not be made: opening the journal has said so."""
    if not home.is_dir():
        return
    if exposure := files.exposure(home):
        detail = f"Other users can enter {home} ({exposure}), which holds arguments, results and keys."
        yield Check("journal", "privacy", "failed", detail, files.PRIVACY_ADVICE)
    else:
        yield Check("journal", "privacy", "ok", "only its owner can enter the home")
    if embedded:
        real = home.resolve()
        yield check_folder(real, volumes.volume_of(real))


async def _write(journal: Journal) -> Check:
    began = time.monotonic()
    await journal.write(lambda tx: tx.set_fact("doctor/checked_at", tx.now), sync=True)
    took = time.monotonic() - began
    return Check("journal", "write", "ok", f"a synced commit took {spoken_duration(took)}", facts={"seconds": took})


async def _integrity(journal: Journal) -> Check:
    if (damage := await journal.damage()) is None:
        return Check("journal", "integrity", "skipped", "PostgreSQL looks after its own")
    if not damage:
        return Check("journal", "integrity", "ok", f"SQLite {sqlite3.sqlite_version} finds no damage")
    advice = "Run `mcp-durable stop`, then move the home aside, to start anew or to `restore` a backup."
    return Check("journal", "integrity", "failed", f"The journal is corrupt: {' '.join(damage)}", advice)


async def _size(journal: Journal) -> Check:
    size, calls = await journal.size(), await journal.read(lambda tx: tx.calls.count(CallFilter()))
    detail = f"{counted(calls, 'call')} in {spoken_size(size)}"
    return Check("journal", "size", "ok", detail, facts={"bytes": size, "calls": calls})


async def _unknown(journal: Journal) -> Check:
    with suppress(JournalError):  # the check of writing reports it
        await recover.tidy(journal)
    count = await journal.read(lambda tx: tx.calls.count(CallFilter(states=[State.UNKNOWN])))
    if not count:
        return Check("journal", "outcomes", "ok", "no call's outcome is unknown", facts={"unknown": 0})
    detail = f"{counted(count, 'call')} with an unknown outcome. Identical calls are not sent meanwhile."
    advice = "See `mcp-durable calls --state unknown`, check with the server, then `mcp-durable resolve`."
    return Check("journal", "outcomes", "warning", detail, advice, {"unknown": count})


async def _continuity(journal: Journal) -> Check:
    if (gap := await journal.gap()) is None:
        return Check("journal", "continuity", "ok", "no sign that it was copied, put back or cut short")
    advice = "Before an agent retries a write from that time, check with its server."
    return Check("journal", "continuity", "warning", continuity.words(gap), advice, gap_record(gap))


async def check_journal(journal: Journal) -> list[Check]:
    checks = [Check("journal", "open", "ok", journal.description)]
    parts = {"write": _write, "integrity": _integrity, "continuity": _continuity, "size": _size, "outcomes": _unknown}
    for name, check in parts.items():
        try:
            checks.append(await check(journal))
        except JournalError as error:
            checks.append(Check("journal", name, "failed", error.message))
    return checks
