"""Being told when what some paths lead to may have changed.

That happens when the file is written or replaced, and when a folder or a link on the way to it is. So each of those is
watched itself, and a folder's names only where the next step is missing: a busy neighbour in the same folder then wakes
nobody. Where watching is not possible, it reports a change from time to time.
"""

import asyncio
import errno
import os
import stat
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from mcp_durable.platform.volumes import is_remote
from mcp_durable.platform.watching import Change, Watch

_LOOK_EVERY = 0.5
_SETTLING = 0.1
"""An editor saves in several steps. A change is reported when there has been none for this long."""
_LONGEST_SETTLING = 0.4
_MOST_STEPS = 1000  # links can form a loop


class PathWatch:
    def __init__(self, paths: Iterable[str], on_change: Callable[[], None]) -> None:
        self.paths = set(paths)
        self._on_change = on_change
        self._loop = asyncio.get_running_loop()
        self._watches = ExitStack()
        self._timer: asyncio.TimerHandle | None = None
        self._report_by: float | None = None
        self._start()

    def close(self) -> None:
        self._watches.close()
        if self._timer:
            self._timer.cancel()

    def _start(self) -> None:
        earlier, self._watches = self._watches, ExitStack()
        with earlier:
            try:
                for path in self.paths:
                    self._watch_the_way_to(Path(path).absolute())
            except (OSError, ValueError):
                self._watches.close()
                self._timer = self._loop.call_later(_LOOK_EVERY, self._report)

    def _watch_the_way_to(self, path: Path) -> None:
        reached, ahead = Path(path.anchor), list(path.parts[1:])
        for _ in range(_MOST_STEPS):
            if not (ahead and reached.is_dir()):
                break
            step = reached / ahead.pop(0)
            if not self._watch_step(step):
                break
            if step.is_symlink():
                ahead[:0] = step.readlink().parts
            else:
                reached = step
        if is_remote(str(reached)):
            raise OSError(errno.ENOTSUP, "another machine may change it")

    def _watch_step(self, step: Path) -> bool:
        """Whether it is there."""

        def name_changed(name: str) -> None:
            if os.path.normcase(name) in (os.path.normcase(step.name), ""):
                self._changed()

        if not os.path.lexists(step):
            self._watch(step.parent, Change.NAMES, name_changed)
        if not os.path.lexists(step):  # it may have been made just before that watch was
            return False
        if stat.S_ISDIR(step.lstat().st_mode):
            with suppress(PermissionError):  # one may pass through a folder that one may not read
                self._watch(step, Change.GONE, self._changed)
        else:
            self._watch(step, Change.WRITTEN | Change.TOUCHED | Change.GONE, self._changed)
        return True

    def _watch(self, path: Path, changes: Change, on_change: Callable[[str], None]) -> None:
        self._watches.callback(Watch(path, changes, on_change).close)

    def _changed(self, _: str = "") -> None:
        now = self._loop.time()
        self._report_by = self._report_by or now + _LONGEST_SETTLING
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(min(_SETTLING, self._report_by - now), self._report)

    def _report(self) -> None:
        self._report_by = None
        self._start()
        self._on_change()
