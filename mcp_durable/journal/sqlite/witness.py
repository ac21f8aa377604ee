"""The home's witness: two small files by which a journal that went back, or was copied, is found out.

- The *mark* is named for the latest event that was synced, and renamed with each synced commit. Copying a home over
  itself leaves the newer name beside the older, and any other copy is a file with another birth. It holds the
  journal's secret, so that a journal which was emptied recognises keys and twins again.
- `writes` has a line for each recent write when it was sent, and when it ended. It holds no arguments or results.

Neither is synced. After a power cut the witness may know less than the journal, and never more. All that changes
them runs under the write lock.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from mcp_durable.core import continuity, jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.continuity import Sighting, Testimony
from mcp_durable.journal import codec
from mcp_durable.journal.store import Sql
from mcp_durable.platform import files

FOLDER = "witness"
_MARK = "reached-"
_LARGEST_LOG = 8 * 2**20
"""Past this, the older half goes."""


class FileWitness:
    def __init__(self, home: Path) -> None:
        self._folder = home / FOLDER
        self._log = self._folder / "writes"
        self._prefix = str(self._folder / _MARK)
        self._reached = 0
        self._appending: int | None = None

    def _mark(self, seq: int) -> str:
        return f"{self._prefix}{seq}"

    def _marks(self) -> list[int]:
        """Highest last."""
        with suppress(FileNotFoundError):
            numbers = (name.removeprefix(_MARK) for name in os.listdir(self._folder))
            return sorted(int(number) for number in numbers if number.isdecimal())
        return []

    def testify(self, sql: Sql) -> Testimony:
        if marks := self._marks():
            mark = Path(self._mark(marks[-1]))
            with suppress(FileNotFoundError):  # outside the write lock, it may just have been renamed
                said = Testimony(files.birth(mark), marks[-1], files.read(mark).decode("ascii", "replace") or None)
                self._reached = said.reached
                return said
        return Testimony(None)

    def begin(self, sql: Sql, key: str) -> str:
        *older, self._reached = self._marks() or [0]
        for seq in older:
            files.remove(self._mark(seq))
        mark = Path(self._mark(self._reached))
        if self.testify(sql).key != key:
            files.write_atomically(mark, key.encode())
            os.close(files.open_private(self._log, os.O_WRONLY | os.O_TRUNC))  # its digests are another journal's
        return files.birth(mark)

    def committed(self, calls: Iterable[Call], seq: int, *, synced: bool) -> None:
        """Before anything is sent on the strength of that commit. Raises `OSError` if the mark cannot follow it."""
        if seen := [each for call in calls if (each := continuity.sighting(call, seq))]:
            with suppress(OSError):  # with no room for them, a loss is still noticed
                self._remember(seen)
        if synced and seq > self._reached:
            files.rename(self._mark(self._reached), self._mark(seq))
            self._reached = seq

    def _remember(self, seen: list[Sighting]) -> None:
        """The log is only ever rewritten in place, so every process may keep it open."""
        if self._appending is None:
            self._appending = files.open_file(self._log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(self._appending, _lines(seen))
        if (size := os.lseek(self._appending, 0, os.SEEK_END)) > _LARGEST_LOG:
            self._log.write_bytes(self._log.read_bytes()[size // 2 :])

    def sightings(self, after: int) -> list[Sighting]:
        if not self._log.exists():
            return []
        found = map(codec.decode_sighting, self._log.read_bytes().split(b"\n"))
        return [each for each in found if each and each.seq > after]

    def forget(self, is_gone: Callable[[str], bool]) -> None:
        remembered = self.sightings(after=0)
        gone = set(filter(is_gone, {each.call_id for each in remembered}))
        if gone:
            self._log.write_bytes(_lines(each for each in remembered if each.call_id not in gone))

    def close(self) -> None:
        if self._appending is not None:
            os.close(self._appending)


def _lines(seen: Iterable[Sighting]) -> bytes:
    """Each begins with its line break, so that one which was cut short spoils no other."""
    return b"".join(b"\n" + jsontext.encode(each) for each in seen)
