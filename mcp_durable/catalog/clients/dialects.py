"""Which client wrote a file, and where in it the servers are. `entry_form` reads the entries themselves."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from mcp_durable.catalog.formats.documents import Document, nearest
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject, object_at

Syntax = Literal["none", "braces", "shell", "editor", "opencode"]
"""How variables are written: not at all, `${X}`, `$X` too, `${env:X}`, or `{env:X}`."""


@dataclass(frozen=True)
class Dialect:
    name: str
    syntax: Syntax
    untyped_url: Literal["http", "sse"] = "http"


OURS = Dialect("mcp-durable", "braces")
DIALECTS = {
    dialect.name: dialect
    for dialect in (
        Dialect("claude-desktop", "none"),
        Dialect("claude-code", "braces"),
        Dialect("cursor", "editor"),
        Dialect("vscode", "editor"),
        Dialect("codex", "none"),
        Dialect("gemini", "shell"),
        Dialect("windsurf", "editor"),
        Dialect("zed", "none"),
        Dialect("cline", "editor", untyped_url="sse"),
        Dialect("inspector", "none"),
        Dialect("opencode", "opencode"),
    )
}
URL_KEYS = ("httpUrl", "serverUrl", "url")
_TOP_KEYS = ("mcpServers", "servers", "mcp_servers", "context_servers", "durable")
_BY_NAME = {
    "claude_desktop_config.json": "claude-desktop",
    "cline_mcp_settings.json": "cline",
    ".claude.json": "claude-code",
    ".mcp.json": "claude-code",
    ".cursor": "cursor",
    ".gemini": "gemini",
    ".mcp-inspector": "inspector",
    "windsurf": "windsurf",
}


@dataclass(frozen=True)
class Listed:
    """One entry as its file has it."""

    name: str
    section: tuple[str, ...]
    body: Any
    switched_off: bool = False
    """By a list outside the entry."""

    @property
    def path(self) -> tuple[str, ...]:
        return (*self.section, self.name)

    @property
    def project(self) -> str | None:
        """Claude Code keeps servers for each directory."""
        return self.section[1] if self.section[:1] == ("projects",) else None


def _is_entry(value: object) -> bool:
    return isinstance(value, dict) and any(isinstance(value.get(key), str | list) for key in ("command", *URL_KEYS))


def sections(document: Document) -> list[tuple[str, ...]]:
    """The objects that hold servers. Of two servers with one name, the later wins."""
    data = document.data
    found: list[tuple[str, ...]] = [(key,) for key in _TOP_KEYS[:-1] if data.get(key) is not None]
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
    for directory, project in object_at(data, "projects").items():
        if object_at(project, "mcpServers"):
            found.append(("projects", directory, "mcpServers"))
    bare = [value for key, value in data.items() if key not in ("durable", "$schema")]
    if not found and bare and all(map(_is_entry, bare)):
        found.append(())  # a Claude Code plugin lists its servers at the top
    return found


def names_in(value: object) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []


def listed(document: Document) -> Iterator[Listed]:
    mcp = object_at(document.data, "mcp")
    excluded, allowed = names_in(mcp.get("excluded")), names_in(mcp.get("allowed"))
    excluded += names_in(document.data.get("excludeMCPServers"))
    allowed += names_in(document.data.get("allowMCPServers"))
    for section in sections(document):
        off = excluded + names_in(object_at(document.data, *section[:-1]).get("disabledMcpServers"))
        for name, body in object_at(document.data, *section).items():
            if section or name not in ("durable", "$schema"):
                yield Listed(name, section, body, name in off or bool(allowed and name not in allowed))


def _by_content(data: JsonObject) -> str | None:
    """Only marks that one client alone leaves. A file with none is read in our own dialect."""
    entries = [each for each in object_at(data, "mcpServers").values() if isinstance(each, dict)]
    keys = {key for entry in entries for key in entry}
    if {"httpUrl", "excludeTools", "includeTools", "trust"} & keys or {"mcp", "ui", "general"} & data.keys():
        return "gemini"
    if "durable" in data:
        return None
    if {"globalShortcut", "preferences"} & data.keys():
        return "claude-desktop"
    if any((object_at(entry, "transport") or entry).get("type") == "streamableHttp" for entry in entries):
        return "cline"
    return "claude-code" if {"projects", "numStartups"} & data.keys() else None


def recognise(document: Document, hint: str | None = None) -> Dialect:
    """By where the servers are; among the many that use `mcpServers`, by hint, file name, then content."""
    first = next(iter(sections(document)), ("mcpServers",))
    if first == ("mcp_servers",):
        return DIALECTS["codex"]
    if first == ("context_servers",):
        return DIALECTS["zed"]
    if first == ("servers",):
        return DIALECTS["vscode"]
    if first[:1] == ("mcp",):
        bodies = [object_at(each) for each in object_at(document.data, *first).values()]
        theirs = first == ("mcp",) or any(body.get("type") in ("local", "remote") for body in bodies)
        return DIALECTS["opencode" if theirs else "vscode"]
    named = hint or _BY_NAME.get(document.path.name) or _BY_NAME.get(document.path.parent.name)
    return DIALECTS.get(named or _by_content(document.data) or "", OURS)


def check_top_keys(document: Document) -> None:
    """Clients keep other settings beside their servers, so only a near miss of ours is an error."""
    has_servers = bool(sections(document))
    for key, value in document.data.items():
        if key in _TOP_KEYS or not isinstance(value, dict) or _is_entry(value):
            continue
        if meant := nearest(key, ("durable",) if has_servers else _TOP_KEYS, cutoff=0.8):
            raise ConfigError(f'{document.where(key)}: unknown key "{key}". Did you mean "{meant}"?')
    for each in listed(document):
        if each.name == "durable" and {"tools", "store", "telemetry"} & object_at(each.body).keys():
            raise ConfigError(
                f'{document.where(*each.path)}: "durable" is among the servers. Move it to the top level.'
            )
