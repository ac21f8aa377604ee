"""One file of a catalog, as it is to be used: whole, broken, or with only what was once trusted in it."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mcp_durable.catalog import dialects
from mcp_durable.catalog.copies import Copy
from mcp_durable.catalog.formats import documents
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.variables import Scope
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.platform import paths


@dataclass(frozen=True)
class Source:
    document: Document
    read: Callable[[Path], bytes] = documents.read_bytes
    """Reads the files that it names."""
    found_in: Path | None = None
    """The folder that it was found in, unless it was named. Its servers start there."""
    fault: str | None = None
    """Why the file cannot be read as a catalog. The document has as much as could be."""
    copy: Copy | None = None
    """What the file said when it was last served or trusted."""
    lapsed: str | None = None
    """Why it is no longer trusted. The document then has the settings that were trusted, and nothing of the file."""


def opened(path: Path) -> Source:
    raw, document = b"", None
    try:
        raw = documents.read_bytes(path)
        parsed = documents.parse(path, raw)
        dialects.sections(parsed)
        document = parsed
        dialects.check_top_keys(document)
    except ConfigError as error:
        return Source(document or unparsed(path, raw), fault=error.message)
    return Source(document)


def unparsed(path: Path, raw: bytes) -> Document:
    text = raw.decode(errors="replace")
    with suppress(ConfigError):
        text = documents.decode(path, raw)[0]
    return Document(path, raw, text, {}, format="json", encoding="utf-8")


def with_settings(path: Path, section: JsonObject) -> Document:
    """Stands in for the file, with nothing in it but this `durable` section."""
    return documents.parse(path, json.dumps({"durable": section}, default=str).encode())


def folder_of(path: Path, workspace: Path, user_home: str) -> Path:
    """What `${workspaceFolder}` means in this file: the project that holds it, if one does."""
    project = path.parent.parent
    return project if path.parent.name in (".vscode", ".cursor") and project != Path(user_home) else workspace


def scope_of(source: Source, workspace: Path, environ: Mapping[str, str]) -> Scope:
    path = source.document.path
    if source.found_in and str(source.found_in) != paths.real(workspace):
        workspace = source.found_in
    scope = Scope(environ, workspace, workspace, path.parent, source.read)
    return replace(scope, folder=folder_of(path, workspace, scope.user_home))
