"""Catalogs found in a workspace, and the pins that say which of them the user has trusted.

A pin belongs to a place and to content: a copy of a trusted file in another directory would start that
directory's scripts, and so would a link to it. What is checked is what is then used; nothing is read twice.

Beside a pin lies a copy of what was trusted. It outlasts any edit, and the pin too, until the trust is revoked.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from mcp_durable.catalog import copies, dialects, lapses, sources
from mcp_durable.catalog.formats import documents
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.model import Skipped
from mcp_durable.catalog.sources import Source
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.platform import files, paths, shells
from mcp_durable.platform.repositories import repository_of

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


def pins_file(home: Path) -> Path:
    return home / "trust.json"


def candidates(workspace: Path) -> list[Path]:
    root = Path(paths.real(workspace))
    return [root / name for name in CATALOG_NAMES]


def folders_down_to(workspace: Path) -> list[Path]:
    """Those whose catalogs apply in this one: from its repository's root, so that a nearer catalog wins."""
    here, root = Path(paths.real(workspace)), repository_of(workspace)
    return [folder for folder in (*reversed(here.parents), here) if folder.is_relative_to(root)]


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


def _data_digest(document: Document) -> str:
    """Equal for files that say the same. The order of keys says something only among rules."""
    said = [document.data, list(object_at(document.data, "durable", "tools"))]
    return hashlib.sha256(json.dumps(said, sort_keys=True, default=repr).encode()).hexdigest()


def place_of_copy(home: Path, path: Path) -> Path:
    return copies.place(home, "trusted", path)


def keep_trusted(home: Path, document: Document, pin: JsonObject) -> None:
    """Raises `OSError`."""
    copy = copies.of(document, dialects.listed(document))
    trusted_as = {"pin": pin, "data": _data_digest(document)}
    copies.write(place_of_copy(home, document.path), replace(copy, trusted_as=trusted_as))


def _parsed(path: Path, content: bytes | None) -> Document | None:
    try:
        return None if content is None else documents.parse(path, content)
    except ConfigError:
        return None


def _advice(path: Path) -> str:
    return f"Read it, then run: mcp-durable trust {shells.quoted(str(path))}"


def _never_trusted(path: Path) -> Skipped | None:
    if not os.path.isfile(path):
        return None
    try:
        if not declares_anything(documents.read(path)):
            return None  # an editor's settings, with no server in them
    except ConfigError:
        pass  # `trust` will say what is wrong with it
    return Skipped(str(path), f"this workspace catalog is not trusted, so nothing in it is used. {_advice(path)}")


def _reader(pinned: dict[str, bytes | None]) -> Callable[[Path], bytes]:
    def read(included: Path) -> bytes:
        if (content := pinned.get(str(included))) is None:
            raise ConfigError(f"{included} is missing, or was not there to be trusted with this catalog.")
        return content

    return read


def _why_lapsed(path: Path, changed: list[str]) -> str:
    if not os.path.lexists(path):
        return f"it is gone. Restore it, or run: mcp-durable trust --revoke {shells.quoted(str(path))}"
    if not changed:
        return f"its pin is gone. {_advice(path)}"
    return f"{'it' if str(path) in changed else changed[0]} has changed since `trust`. {_advice(path)}"


def _lapsed(source: Source, why: str) -> tuple[Source, Skipped | None]:
    path, copy = source.document.path, source.copy
    if copy is None:
        skipped = Skipped(str(path), f"this workspace catalog is not trusted, and all calls are refused: {why}")
        return replace(source, document=sources.with_settings(path, {}), fault=why, lapsed=why), skipped
    kept = lapses.kept(copy.with_secrets_from(source.document).durable)
    source = replace(source, document=sources.with_settings(path, kept), lapsed=why)
    return source, Skipped(str(path), f"only the settings that were trusted are used, and none of its servers: {why}")


def open_pinned(home: Path, folder: Path, path: Path, pin: JsonObject) -> tuple[Source | None, Skipped | None]:
    """What is used of a file that may be in this folder, and why that is not all of it."""
    copy = copies.read(place_of_copy(home, path))
    if str(path) not in pin and copy is None:
        return None, _never_trusted(path)
    contents = {name: _content(Path(name)) for name in {str(path), *pin}}
    changed = [name for name in pin if _digest(contents[name]) != pin[name]]
    document = _parsed(path, contents[str(path)])
    is_of_this_pin = copy is not None and copy.trusted_as.get("pin") == pin
    if copy and is_of_this_pin and document and copy.trusted_as.get("data") == _data_digest(document):
        changed = [name for name in changed if name != str(path)]  # it was only reformatted
    read = _reader({name: contents[name] for name in pin if name not in changed})
    if document and str(path) in pin and not changed:
        return Source(document, read, folder, copy=copy if is_of_this_pin else None), None
    as_text = sources.unparsed(path, contents[str(path)] or b"")
    return _lapsed(Source(as_text, read, folder, copy=copy), _why_lapsed(path, changed))
