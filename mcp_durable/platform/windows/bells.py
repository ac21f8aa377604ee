"""Bells on Windows: empty files in the folder `bells`, which ring by being removed.

Windows does not tell when a file is closed, and tells late that one was written. But it removes a passing file when its
process ends, however that comes, and tells of that at once.

- A ring is such a file, named for whom it concerns. It is made before the commit, and closed after it.
- A worker keeps one for as long as it lives.
- A follower leaves an ordinary file, which the next commit removes. While nobody follows, a commit makes no file.
"""

import asyncio
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from mcp_durable.platform.windows import files, watching

assert sys.platform == "win32"

_EVERYONE, _ALIVE, _FOLLOWED = "everyone", "alive", "followed"
_LOOK_EVERY = 0.1


class Belfry:
    def __init__(self, *, database: Path, lock: Path, workers: Path) -> None:
        self._folder = workers.with_name("bells")
        self._followed = str(self._folder / _FOLLOWED)
        self._life = ExitStack()

    def _make_folder(self) -> None:
        """But not the home, if that was removed."""
        with suppress(FileExistsError):
            files.make_folder(self._folder)

    def enter(self, worker_id: str) -> None:
        """Raises `OSError`."""
        self._make_folder()
        self._life.callback(os.close, files.passing_file(self._folder / f"{_ALIVE}.{worker_id}"))
        for left in self._folder.glob("*.*"):  # by a power cut: no file that is in use can be removed
            with suppress(OSError):
                left.unlink()

    def leave(self) -> None:
        self._life.close()

    @contextmanager
    def ringing(self, worker_ids: Iterable[str]) -> Iterator[None]:
        with ExitStack() as after:
            for worker_id in worker_ids:
                with suppress(OSError):  # with no folder, nobody listens
                    after.callback(os.close, files.passing_file(self._folder / f"{worker_id}.{os.urandom(6).hex()}"))
            yield

    def ringing_everyone(self) -> AbstractContextManager[None]:
        return self.ringing([_EVERYONE])

    def listen(self, worker_id: str | None, heard: Callable[[], None], ended: Callable[[str], None]) -> "_Listener":
        def removed(name: str) -> None:
            whom, _, rest = name.partition(".")
            if whom == _ALIVE:
                ended(rest)
            elif whom in (_EVERYONE, worker_id):
                heard()

        return _Listener(self._watch, removed, heard)

    def committing(self) -> None:
        with suppress(OSError):
            os.unlink(self._followed)

    def watch_commits(self, heard: Callable[[], None]) -> watching.FolderWatch:
        watch = self._watch(lambda name: heard() if name in (_FOLLOWED, "") else None)
        try:
            os.close(files.open_file(self._followed, os.O_CREAT))
        except OSError:
            watch.close()
            raise
        return watch

    def _watch(self, removed: Callable[[str], None]) -> watching.FolderWatch:
        """`removed` gets "" when events were lost, or the watch has ended."""

        def on_event(action: int, name: str) -> None:
            if action == watching.REMOVED or not name:
                removed(name)

        self._make_folder()
        return watching.FolderWatch(self._folder, watching.NAMES, on_event)


class _Listener:
    """While it cannot watch, it reports news regardless."""

    def __init__(
        self,
        watch: Callable[[Callable[[str], None]], watching.FolderWatch],
        removed: Callable[[str], None],
        heard: Callable[[], None],
    ) -> None:
        self._watch = watch
        self._removed = removed
        self._heard = heard
        self._waiting = ExitStack()
        self._start()

    def _start(self) -> None:
        self._waiting.close()
        try:
            self._waiting.callback(self._watch(self._on_removed).close)
        except OSError:
            self._waiting.callback(asyncio.get_running_loop().call_later(_LOOK_EVERY, self._on_removed, "").cancel)

    def _on_removed(self, name: str) -> None:
        if name:
            self._removed(name)
        else:
            self._start()
            self._heard()

    def close(self) -> None:
        self._waiting.close()
