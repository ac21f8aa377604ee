"""A backup: one ZIP file with a snapshot of the journal, and the files of its home that cannot be made again.

The snapshot says that it is one. So wherever it is put, and by whatever means, it is opened as a restored journal.
"""

import os
import shutil
import sqlite3
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from mcp_durable.core.errors import DurableError, Refusal
from mcp_durable.journal import continuity, facts, history
from mcp_durable.journal.sqlite import file as sqlite_file
from mcp_durable.journal.sqlite import room, witness
from mcp_durable.journal.sqlite.file import FILE_NAME
from mcp_durable.journal.store import LOCK_WAIT
from mcp_durable.platform import files, locks

_KEPT = ("receipts.key", "catalog.json", "trust.json", "installs.json", "copies", "tokens", "backups", "merged")
_HOLD_NOTHING = (
    "logs",
    "workers",
    "bells",
    "servers",
    "departures",
    "demo",
    "copies",
    "launches",
    witness.FOLDER,
    room.RESERVE_NAME,
)
"""What a home that counts as empty may have, beside locks and a journal with no history."""
_JOURNAL_FILES = (FILE_NAME, f"{FILE_NAME}-wal", f"{FILE_NAME}-shm")
_COMMENT = b"mcp-durable backup"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
"""`zipfile` raises a kind of the last for a member that is encrypted, or packed in a way that it does not know."""


@dataclass(frozen=True)
class Backup:
    made_at: float
    files: list[str]


class BadBackup(DurableError):
    code = "bad_backup"


def back_up(home: Path, destination: Path) -> Backup:
    """Workers go on meanwhile. The file appears whole, or not at all."""
    if os.path.lexists(destination) and not _is_backup(destination):
        raise Refusal(f"{destination} exists and is no backup, so it was left alone. Name another.", code="exists")
    if not destination.parent.is_dir():
        raise DurableError(f"There is no folder {destination.parent}. Nothing was written.", code="io_error")
    with _scratch(destination.parent) as scratch, files.replacing(destination) as file:
        made_at = _snapshot(home / FILE_NAME, scratch / FILE_NAME)
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
            archive.comment = _COMMENT
            archive.write(scratch / FILE_NAME, FILE_NAME)
            for path in _kept_files(home):
                archive.write(path, path.relative_to(home))
            return Backup(made_at, archive.namelist())


def _is_backup(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == _COMMENT
    except (OSError, *_DAMAGE):
        return path.is_file() and not path.stat().st_size  # as `mktemp` leaves one


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    scratch = folder / f".mcp-durable-{os.urandom(6).hex()}"
    files.make_folder(scratch)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _snapshot(path: Path, copy: Path) -> float:
    """Returns a moment up to which the copy has everything."""
    made_at = time.time()
    os.close(files.open_private(copy, os.O_WRONLY))
    try:
        with (
            closing(sqlite_file.connect(path, busy_timeout=LOCK_WAIT, mode="ro")) as source,
            closing(sqlite_file.connect(copy, busy_timeout=LOCK_WAIT)) as target,
        ):
            source.backup(target)
            facts.put(sqlite_file.SqliteSql(target), continuity.BACKED_UP_AT, made_at)
    except sqlite3.Error as error:
        raise DurableError(
            f"The journal could not be copied to {copy.parents[1]} ({error}).", code="io_error"
        ) from None
    return made_at


def _kept_files(home: Path) -> Iterator[Path]:
    for name in _KEPT:
        for path in (home / name, *sorted((home / name).glob("**/*"))):
            is_passing = path.suffix == ".lock" or (path.name.startswith(".") and path.parent.name == "tokens")
            if path.is_file() and not is_passing:
                yield path


def restore(backup: Path, home: Path) -> list[str]:
    """Returns the names of the files. The journal is put in place last, and only when all of them have been read."""
    files.private_directory(home)
    with locks.editing(home):
        _require_empty(home)
        with _scratch(home) as scratch:
            names = _unpack(backup, scratch)
            _require_readable(scratch / FILE_NAME, backup)
            _require_empty(home)  # a client may have started a worker meanwhile
            for name in _JOURNAL_FILES:
                files.remove(home / name)
            for name in sorted(names, key=lambda name: name == FILE_NAME):
                files.private_directory((home / name).parent)
                files.replace(scratch / name, home / name)
    for folder in {home, *((home / name).parent for name in names)}:
        files.sync_folder(folder)
    return names


def _require_empty(home: Path) -> None:
    spare = (*_HOLD_NOTHING, *(() if _has_history(home / FILE_NAME) else _JOURNAL_FILES))
    names = (name for name in sorted(os.listdir(home)) if not name.startswith(".mcp-durable-"))
    found = [name for name in names if name not in spare and not name.endswith(".lock")]
    if sqlite_file.live_workers(home):
        found.insert(0, "a live worker, which `mcp-durable stop` ends")
    if found:
        raise Refusal(
            f"The home {home} is not empty: it has {found[0]}. Nothing was restored. "
            "Move that home aside, or name another with --home.",
            code="home_not_empty",
        )


def _has_history(path: Path) -> bool:
    """Any command that merely looks at a home leaves a journal with none."""
    if not path.exists() or not path.stat().st_size:
        return False
    try:
        with closing(sqlite_file.connect(path, busy_timeout=LOCK_WAIT, mode="ro")) as database:
            return history.highest(sqlite_file.SqliteSql(database)) > 0
    except sqlite3.Error:  # what cannot be read may still be mended
        return True


def _unpack(backup: Path, folder: Path) -> list[str]:
    try:
        with zipfile.ZipFile(backup) as archive:
            names = archive.namelist()
            if FILE_NAME not in names or not all(map(_belongs, names)):
                raise zipfile.BadZipFile("its files are not those of a home")
            for name in names:
                with archive.open(name) as member, files.replacing(folder / name) as file:
                    shutil.copyfileobj(member, file)
    except _DAMAGE as error:
        raise BadBackup(f"{backup} is damaged, or is no backup ({error}). Nothing was restored.") from None
    return names


def _belongs(name: str) -> bool:
    parts = PurePosixPath(name).parts
    stays_inside = ".." not in parts and "\\" not in name and all(map(files.is_allowed_name, parts))
    return name == FILE_NAME or (bool(parts) and parts[0] in _KEPT and stays_inside)


def _require_readable(path: Path, backup: Path) -> None:
    try:
        with closing(sqlite_file.connect(path, busy_timeout=LOCK_WAIT)) as database:
            sqlite_file.format_of(database, backup)
            [(finding,)] = database.execute("PRAGMA quick_check(1)").fetchall()
    except sqlite3.Error as error:
        finding = str(error)
    if finding != "ok":
        raise BadBackup(f"The journal in {backup} is corrupt ({' '.join(finding.split())}). Nothing was restored.")
