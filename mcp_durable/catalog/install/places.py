"""Which files of a client `install` and `uninstall` work on, where none is named."""

import os
import subprocess
from pathlib import Path, PurePath

from mcp_durable.catalog import dialects
from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.catalog.clients.setup import UserFolders, matching, settings
from mcp_durable.catalog.formats import documents
from mcp_durable.core.errors import ConfigError
from mcp_durable.platform import paths, programs


def known_files(dialect: Dialect, user: UserFolders) -> list[Path]:
    """All of the user's that exist, also where only older releases of the client looked."""
    existing = (path for path in dialect.user_files(user) if os.path.lexists(path))
    return list({paths.real(path): path for path in existing}.values())


def user_files(dialect: Dialect, user: UserFolders) -> list[Path]:
    """Those that the client reads today."""
    return known_files(dialect, user)[: None if dialect.reads_every_file else 1]


def project_files(dialect: Dialect, user: UserFolders, folder: Path) -> list[Path]:
    """In the user's home, a project's file may be the user's own."""
    return [path for path in matching(folder, *dialect.project_files) if project_of(path, dialect, user)]


def project_of(path: Path, dialect: Dialect, user: UserFolders) -> Path | None:
    """The folder whose project file this is."""
    if path in dialect.user_files(user):
        return None
    patterns = sorted((each.replace("**/", "") for each in dialect.project_files), key=len, reverse=True)
    return next((path.parents[each.count("/")] for each in patterns if PurePath(path).match(each)), None)


def may_have_servers(path: Path) -> bool:
    """One that does not load may, and saying what is wrong with it is left to whoever opens it."""
    try:
        return any(settings([path])) and any(dialects.listed(documents.read(path)))
    except ConfigError:
        return True


def is_committed(path: Path) -> bool:
    """Under git. A repository's own settings could name a program to watch its files, so that is turned off."""
    git = programs.find("git", os.environ, os.getcwd())
    if git is None:
        return False
    command = [git, "-c", "core.fsmonitor=false", "ls-files", "--error-unmatch", "--", path.name]
    return subprocess.run(command, cwd=path.parent, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
