"""Which client wrote a file, and where in it the servers are.

What each client does is left to its file in `clients/`, and reading an entry to `entry_form.py`. A file that shows no
client's marks is read in our own dialect.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from mcp_durable.catalog.clients import (
    DIALECTS,
    URL_KEYS,
    claude_code,
    claude_desktop,
    cline,
    codex,
    continue_,
    copilot,
    gemini,
    goose,
    opencode,
    vscode,
    zed,
)
from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.catalog.formats.documents import Document, nearest
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject, object_at

OURS = Dialect("mcp-durable", "braces", user_files=lambda user: [])

_BY_SECTION: dict[str, Dialect] = {client.SECTION: client.DIALECT for client in (vscode, codex, zed)}
_BY_NAME = {name: dialect for dialect in DIALECTS.values() for name in dialect.known_by}
_SECTIONS = ("mcpServers", *_BY_SECTION)
_TOP_KEYS = (*_SECTIONS, "durable")


@dataclass(frozen=True)
class Listed:
    """One entry as its file has it."""

    name: str
    section: tuple[str, ...]
    body: Any
    switched_off: bool = False
    """By a list outside the entry."""
    file: JsonObject = field(default_factory=dict, repr=False, compare=False)
    """All the data around it, where its client may keep defaults."""

    @property
    def path(self) -> tuple[str, ...]:
        return (*self.section, self.name)

    @property
    def project(self) -> str | None:
        """Claude Code keeps servers for each directory."""
        return self.section[1] if self.section[:1] == ("projects",) else None


def _is_entry(value: object) -> bool:
    return isinstance(value, dict) and any(isinstance(value.get(key), str | list) for key in ("command", *URL_KEYS))


def has_list(document: Document) -> bool:
    return document.format == "yaml" and isinstance(document.data.get(continue_.SECTION), list)


def by_name(document: Document) -> JsonObject:
    """The file's data, with its servers by name also where it has a list of them."""
    if not has_list(document):
        return document.data
    return document.data | {continue_.SECTION: continue_.by_name(document.data[continue_.SECTION])}


def sections(document: Document) -> list[tuple[str, ...]]:
    """The objects that hold servers. Of two servers with one name, the later wins."""
    data = by_name(document)
    found: list[tuple[str, ...]] = [(key,) for key in _SECTIONS if data.get(key) is not None]
    for (key,) in found:
        if not isinstance(data[key], dict):
            raise ConfigError(
                f'{document.where(key)}: "{key}" must be an object of servers by name, '
                'such as {"notes": {"command": "notes-mcp"}}.'
            )
    mcp = object_at(data, "mcp")
    if isinstance(mcp.get("servers"), dict) and not _is_entry(mcp["servers"]):
        found.append(("mcp", "servers"))
    elif any(_is_entry(each) or "enabled" in object_at(each) for each in mcp.values()):
        found.append(("mcp",))
    found += claude_code.project_sections(data)
    if goose.has_marks(data):
        found.append((goose.SECTION,))
    bare = [value for key, value in data.items() if key not in ("durable", "$schema")]
    if not found and bare and all(map(_is_entry, bare)):
        found.append(())  # a Claude Code plugin lists its servers at the top
    return found


def listed(document: Document) -> Iterator[Listed]:
    data = by_name(document)
    allowed, excluded = gemini.allowed_servers(data), gemini.excluded_servers(data)
    for section in sections(document):
        off = excluded + claude_code.disabled_servers(object_at(data, *section[:-1]))
        for name, body in object_at(data, *section).items():
            if section or name not in ("durable", "$schema"):
                yield Listed(name, section, body, name in off or bool(allowed and name not in allowed), data)


def _by_content(data: JsonObject) -> Dialect:
    """Only by marks that one client alone leaves."""
    if gemini.has_marks(data):
        return gemini.DIALECT
    if "durable" in data:
        return OURS
    if claude_desktop.has_marks(data):
        return claude_desktop.DIALECT
    if cline.has_marks(data):
        return cline.DIALECT
    if claude_code.has_marks(data):
        return claude_code.DIALECT
    if copilot.has_marks(data):
        return copilot.DIALECT
    return OURS


def recognise(document: Document, hint: str | None = None) -> Dialect:
    """By where the servers are; among the many that use `mcpServers`, by hint, file name, then content."""
    first = next(iter(sections(document)), None)
    if first and first[0] in _BY_SECTION:
        return _BY_SECTION[first[0]]
    if first == ("mcp",):
        return opencode.DIALECT
    if first == ("mcp", "servers"):
        return opencode.DIALECT if opencode.has_marks(document.data) else vscode.DIALECT
    if first == (goose.SECTION,):
        return goose.DIALECT
    if has_list(document):
        return continue_.DIALECT
    if hint == continue_.DIALECT.name:
        return continue_.JSON_DIALECT
    if hint:
        return DIALECTS[hint]
    path = document.path
    return _BY_NAME.get(path.name) or _BY_NAME.get(path.parent.name) or _by_content(document.data)


def check_top_keys(document: Document) -> None:
    """Clients keep other settings beside their servers, so only a near miss of ours is an error."""
    has_servers = bool(sections(document))
    for key, value in document.data.items():
        if key in _TOP_KEYS or not isinstance(value, dict) or _is_entry(value):
            continue
        if meant := nearest(key, ("durable",) if has_servers else _TOP_KEYS, cutoff=0.8):
            raise ConfigError(f'{document.where(key)}: unknown key "{key}". Did you mean "{meant}"?')
    for each in listed(document):
        body = object_at(each.body)
        if (
            each.name == "durable"
            and ({"store", "telemetry"} & body.keys() or isinstance(body.get("tools"), dict))
            and not _is_entry(body)
        ):
            raise ConfigError(
                f'{document.where(*each.path)}: "durable" is among the servers. Move it to the top level.'
            )
