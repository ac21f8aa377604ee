"""Whose is what a shared server says?

An owner is the path of an envelope, as `/root/child/`. It may see what its own subtree caused, and nothing else. So
what may be any of several owners' is for their common ancestor. Which request a message names is left to the caller.
"""

from collections.abc import Iterable

AT_WORK_FOR = 600.0
"""How long a server is taken to go on with work whose end it never reports, such as a cancelled request."""


def ids_in(path: str) -> list[str]:
    """Root first."""
    return path.strip("/").split("/")


def common_ancestor(paths: Iterable[str]) -> str | None:
    """The deepest envelope that has all of these in its subtree. `None` if there are none."""
    common: str | None = None
    for path in paths:
        common = path if common is None else common
        while not path.startswith(common):
            common = common[: common.rfind("/", 0, -1) + 1]
    return common


def may_see(viewer: str, whose: str | None) -> bool:
    """`whose` is `None` for what no caller can have caused."""
    return whose is None or whose.startswith(viewer)


def is_delegate(path: str) -> bool:
    return path.count("/") > 2


class Owners:
    """All who have sent one server a request. It may speak of any of them, however long ago that was."""

    def __init__(self) -> None:
        self.common: str | None = None
        """Their common ancestor. `None` until the first comes."""

    def add(self, path: str) -> None:
        if self.common is None:
            self.common = path
        elif not path.startswith(self.common):
            self.common = common_ancestor((self.common, path))


class UnreportedWork:
    """The owners for whom a server may be working, though it has no request of theirs open."""

    def __init__(self) -> None:
        self._until: dict[str, float] = {}
        """Soonest first."""

    def add(self, path: str, now: float) -> None:
        self._until.pop(path, None)
        self._until[path] = now + AT_WORK_FOR
        self._expire(now)

    def owners(self, now: float) -> list[str]:
        self._expire(now)
        return list(self._until)

    def _expire(self, now: float) -> None:
        while self._until and self._until[oldest := next(iter(self._until))] <= now:
            del self._until[oldest]
