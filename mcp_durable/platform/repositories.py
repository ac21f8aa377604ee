"""Finding the repository that a folder is in. It looks at names alone, and runs no version control program."""

import os
from pathlib import Path

from mcp_durable.platform import files, paths

_MARKS = (".git", ".hg", ".jj", ".svn")


def repository_of(folder: Path) -> Path:
    """The real path of the nearest repository around a folder. Where there is none, that of the folder itself."""
    start = Path(paths.real(folder))
    for candidate in (start, *start.parents):
        if _holds_unrelated_work(candidate):
            break
        if any(os.path.lexists(candidate / mark) for mark in _MARKS):
            return candidate
    return start


def _holds_unrelated_work(folder: Path) -> bool:
    """A repository of dotfiles does not make one project of a whole home. And anyone can put a mark in /tmp."""
    if folder == folder.parent or folder == Path(paths.real(os.path.expanduser("~"))):
        return True
    try:
        return files.is_for_everyone(folder)
    except OSError:
        return False
