"""Adding servers to, and removing them from, a catalog that is ours to write.

Nothing is added to a file whose client would read our variables differently. The file's other text is kept.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from mcp_durable.catalog import dialects, entries, entry_form, variables
from mcp_durable.catalog.dialects import Listed
from mcp_durable.catalog.formats import documents, rewriting
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.install import plans
from mcp_durable.core.errors import ConfigError, NotFound
from mcp_durable.core.jsontext import JsonObject, object_at


def opened(path: Path) -> Document:
    """An empty catalog where there is no file yet."""
    raw = documents.read_bytes(path) if os.path.exists(path) else b""
    if not raw.strip():
        raw = b"[mcpServers]\n" if path.suffix == ".toml" else rewriting.new_json({"mcpServers": {}})
    document = documents.parse(path, raw)
    dialects.check_top_keys(document)
    dialect = dialects.recognise(document)
    if dialect.syntax in ("none", "secrets") or dialects.sections(document)[:1] not in ([], [("mcpServers",)]):
        raise ConfigError(f"{path} is a client's own file ({dialect.name}). Name a catalog of ours with --catalog.")
    return document


def check(name: str, form: JsonObject) -> None:
    """Raises `Unusable` for an entry that could never be served, whatever its variables hold."""
    entry_form.translate(Listed(name, (), form), dialects.OURS)
    entries.check_headers(form.get("headers", {}))
    if "url" not in form:
        entries.check_process([form["command"], *form.get("args", ())], form.get("env", {}))
    elif not variables.references(form["url"]):
        entries.check_url(form["url"])


def save(document: Document, servers: Mapping[str, JsonObject], *, alone: bool = False) -> None:
    """With `alone`, these replace all the servers that it had. Its settings stay."""
    kept = {} if alone else object_at(document.data, "mcpServers")
    result = rewriting.rewritten(document, document.data | {"mcpServers": kept | dict(servers)})
    documents.write(result)


def remove(path: Path, name: str) -> None:
    if not os.path.exists(path):
        raise NotFound(f'There is no server "{name}": {path} does not exist.')
    document = documents.read(path)
    listed = list(dialects.listed(document))
    if name not in (names := [each.name for each in listed]):
        meant = documents.nearest(name, names)
        raise NotFound(f'{path} has no server "{name}".' + (f' Did you mean "{meant}"?' if meant else ""))
    data = plans.editable(document)
    for each in listed:
        if each.name == name:
            del object_at(data, *each.section)[name]
    documents.write(plans.with_data(document, data))
