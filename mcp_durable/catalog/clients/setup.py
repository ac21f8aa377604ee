"""Where one user's clients keep their files, and reading the files that lie around a client's list of servers.

Which files those are is left to each client. They are only ever read.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from mcp_durable.catalog.formats import documents
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.platform import paths


@dataclass(frozen=True)
class UserFolders:
    """Where one user's programs keep their settings."""

    platform: str
    home: Path
    environ: Mapping[str, str]
    root: ClassVar[Path] = Path(paths.SYSTEM_ROOT)

    def named_by(self, variable: str, default: Path) -> Path:
        return Path(os.path.abspath(self.environ.get(variable) or default))

    @property
    def xdg(self) -> Path:
        return self.named_by("XDG_CONFIG_HOME", self.home / ".config")

    @property
    def applications(self) -> Path:
        """For a desktop application."""
        if self.platform == "darwin":
            return self.home / "Library/Application Support"
        if self.platform == "win32":
            return self.named_by("APPDATA", self.home / "AppData/Roaming")
        return self.xdg

    def of_package(self, name: str) -> list[Path]:
        """Windows gives an application from a package its own copy of `applications`, which it reads first."""
        packages = self.named_by("LOCALAPPDATA", self.home / "AppData/Local") / "Packages"
        return sorted(packages.glob(f"{name}_*/LocalCache/Roaming")) if self.platform == "win32" else []

    def managed(self, linux: str, macos: str, windows: str) -> Path:
        """Where an administrator puts a program's settings."""
        return self.root / {"darwin": macos, "win32": windows}.get(self.platform, linux)


@dataclass(frozen=True)
class Setup:
    """Where an entry is in force."""

    user: UserFolders
    file: Path
    """The one that holds the entry."""
    projects: tuple[Path, ...]
    """The folders that we know the client to be started in."""

    def in_projects(self, *patterns: str) -> list[Path]:
        return [path for project in self.projects for path in matching(project, *patterns)]


def matching(folder: Path, *patterns: str) -> list[Path]:
    """The files that exist. A folder that cannot be entered has none."""
    if not os.access(folder, os.X_OK):
        return []
    return [path for pattern in patterns for path in sorted(folder.glob(pattern)) if os.path.isfile(path)]


def texts(files: Iterable[Path]) -> Iterator[tuple[Path, str]]:
    """Of those that exist. Raises `ConfigError`."""
    for path in dict.fromkeys(files):
        if os.path.isfile(path):
            yield path, documents.decode(path, documents.read_bytes(path))[0]


def settings(files: Iterable[Path], about: str = "") -> Iterator[tuple[Path, JsonObject]]:
    """Of those that say anything, and have the word `about`. Raises `ConfigError`: such a file may hold any rule."""
    for path, text in texts(files):
        lines = (line.strip() for line in text.splitlines())
        if about in text and any(line and not line.startswith(("#", "//")) for line in lines):
            yield path, documents.read(path).data


def names_in(value: object) -> list[str]:
    """A list of names, whatever else was written there."""
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []


def objects_in(value: object) -> list[JsonObject]:
    """The objects in a list, or among the values of an object."""
    items = list(value.values()) if isinstance(value, dict) else value
    return [each for each in items if isinstance(each, dict)] if isinstance(items, list) else []
