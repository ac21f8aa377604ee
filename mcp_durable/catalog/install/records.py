"""Which files `install` has worked on for a home, and the entries that it left there.

Others can write to a project's file, so an entry there is ours only while it is as `install` left it.
"""

from contextlib import suppress
from pathlib import Path

from mcp_durable.catalog import dialects
from mcp_durable.catalog.dialects import Listed
from mcp_durable.catalog.formats import documents
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.install import wrappers
from mcp_durable.catalog.install.backups import Backups
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.platform import files

FILE_NAME = "installs.json"


def read(home: Path) -> JsonObject:
    """By file: its `client`, and its `entries`, each a digest with the entry's name."""
    with suppress(ConfigError):  # missing or damaged: the usual places are still searched
        return documents.read(home / FILE_NAME).data
    return {}


def digest_of(entry: Listed) -> str:
    return jsontext.digest([entry.path, repr(entry.body)])


def _entries(document: Document) -> dict[str, str]:
    return {digest_of(each): each.name for each in dialects.listed(document) if wrappers.serve_in(each.body)}


def entries_left(home: Path, path: Path) -> JsonObject:
    """Where the record has none for this file, the copy that its latest install kept tells."""
    if recorded := object_at(read(home), str(path), "entries"):
        return recorded
    installs = Backups(home, path).installs()
    return _entries(installs[-1][1]) if installs else {}


def keep(home: Path, document: Document, client: str) -> None:
    """For a file as `install` or `uninstall` has left it."""
    earlier = read(home)
    record = {path: each for path, each in earlier.items() if path != str(document.path)}
    if entries := _entries(document):
        record[str(document.path)] = {"client": client, "entries": entries}
    if record != earlier:
        files.write_atomically(home / FILE_NAME, jsontext.dumps(record, indent=2).encode() + b"\n")
