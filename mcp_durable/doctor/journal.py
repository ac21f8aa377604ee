"""The journal: where it lies, and whether it can be trusted with a write."""

import re
import sqlite3
import stat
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

_NETWORK = re.compile(
    r"nfs\d?|cifs|smb\w*|9p|afs|ceph|lustre|davfs|vboxsf|drvfs|fuse\.(sshfs|rclone|s3fs|gcsfuse|glusterfs)"
)
_SYNCED = re.compile(r"Dropbox( \(.*\))?|OneDrive( - .*)?|Google Drive|Mobile Documents|CloudStorage|Nextcloud")
_SYNC_MARKS = (".dropbox.cache", ".stfolder")


def file_system(path: Path, mounts: str) -> str | None:
    """The type of the innermost mount above `path`, from the text of /proc/mounts."""
    found, depth = None, -1
    for _, point, kind, *_ in (fields for line in mounts.splitlines() if len(fields := line.split()) > 2):
        top = Path(re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), point))
        if path.is_relative_to(top) and len(top.parts) >= depth:
            found, depth = kind, len(top.parts)
    return found


def check_folder(home: Path, mounts: str) -> Check:
    advice = "SQLite can lose commits there. Use a --home on a local disk, or PostgreSQL."
    kind = file_system(home, mounts)
    if kind and _NETWORK.fullmatch(kind):
        return Check("journal", "folder", "failed", f"The home is on a network file system ({kind}).", advice)
    for folder in (home, *home.parents):
        with suppress(OSError):
            if _SYNCED.fullmatch(folder.name) or any((folder / mark).exists() for mark in _SYNC_MARKS):
                return Check("journal", "folder", "failed", f"The home is inside the synced folder {folder}.", advice)
    return Check("journal", "folder", "ok", f"no sign of a network or synced folder ({kind or 'file system unknown'})")


def check_home(home: Path, *, embedded: bool) -> Iterator[Check]:
    """Nothing for a home that could not be made: opening the journal has said so."""
    if not home.is_dir():
        return
    mode = stat.S_IMODE(home.stat().st_mode)
    if mode & 0o077:
        detail = f"Other users can enter {home} (mode {mode:o}), which holds arguments, results and keys."
        yield Check("journal", "privacy", "failed", detail, "Use a --home of its own, with mode 700.")
    else:
        yield Check("journal", "privacy", "ok", f"only its owner can enter the home (mode {mode:o})")
    if embedded:
        mounts = Path("/proc/mounts")
        yield check_folder(home.resolve(), mounts.read_text(errors="replace") if mounts.exists() else "")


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
