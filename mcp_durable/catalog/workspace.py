"""Catalogs found in a workspace, and the pins that say which of them the user has trusted.

A pin belongs to a place and to content: a copy of a trusted file in another directory would start that
directory's scripts, and so would a link to it. What is checked is what is then used; nothing is read twice.
"""

import hashlib
import os
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from mcp_durable.catalog import dialects
from mcp_durable.catalog.formats import documents
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.model import Skipped
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.platform import files

# Later files win, so ours is last.
CATALOG_NAMES = (
    ".codex/config.toml",
    ".zed/settings.json",
    ".roo/mcp.json",
    "opencode.json",
    "opencode.jsonc",
    ".gemini/settings.json",
    ".vscode/mcp.json",
    ".cursor/mcp.json",
    ".mcp.json",
    "mcp-durable.toml",
    "mcp-durable.jsonc",
    "mcp-durable.json",
)


@dataclass(frozen=True)
class Source:
    """A catalog file that may be used."""

    document: Document
    read: Callable[[Path], bytes] = documents.read_bytes
    """Reads the files that it names."""


def pins_file(home: Path) -> Path:
    return home / "trust.json"


def candidates(workspace: Path) -> list[Path]:
    root = Path(os.path.realpath(workspace))
    return [root / name for name in CATALOG_NAMES]


def folder_of(path: Path, workspace: Path, user_home: str) -> Path:
    """What `${workspaceFolder}` means in this file: the project that holds it, if one does."""
    project = path.parent.parent
    return project if path.parent.name in (".vscode", ".cursor") and project != Path(user_home) else workspace


def declares_anything(document: Document) -> bool:
    return "durable" in document.data or any(dialects.listed(document))


def read_pins(home: Path) -> JsonObject:
    """By catalog: the digest of each file that it consists of, or null for one that was absent."""
    try:
        return documents.read(pins_file(home)).data
    except ConfigError:
        return {}  # missing or damaged: nothing is trusted until `trust` writes it again


def write_pins(home: Path, pins: JsonObject) -> None:
    files.write_atomically(pins_file(home), jsontext.dumps(pins, indent=2).encode() + b"\n")


def _content(path: Path) -> bytes | None:
    try:
        return documents.read_bytes(path)
    except ConfigError:
        return None


def _digest(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def pin_of(document: Document, included: Iterable[Path]) -> JsonObject:
    pin = {str(path): _digest(_content(path)) for path in included}
    return pin | {str(document.path): _digest(document.raw)}


def _untrusted(path: Path, content: bytes | None, why: str) -> Skipped | None:
    try:
        if content is not None and not declares_anything(documents.parse(path, content)):
            return None  # an editor's settings, with no server in them
    except ConfigError:
        pass  # `trust` will say what is wrong with it
    advice = f"Read it, then run: mcp-durable trust {shlex.quote(str(path))}"
    return Skipped(str(path), f"{why}, so nothing in it is used. {advice}")


def open_pinned(path: Path, pin: JsonObject) -> Source | Skipped | None:
    contents = {name: _content(Path(name)) for name in {str(path), *pin}}
    own = contents[str(path)]
    if own is None or str(path) not in pin:
        return _untrusted(path, own, "this workspace catalog is not trusted")
    if changed := [name for name in pin if _digest(contents[name]) != pin[name]]:
        which = "it" if str(path) in changed else changed[0]
        return _untrusted(path, own, f"this workspace catalog is not trusted: {which} has changed since `trust`")

    def read(included: Path) -> bytes:
        if (content := contents.get(str(included))) is None:
            raise ConfigError(f"{included} is missing, or was not there to be trusted with this catalog.")
        return content

    return Source(documents.parse(path, own), read)
