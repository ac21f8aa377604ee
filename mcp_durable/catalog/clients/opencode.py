"""opencode. Its servers are under `mcp`, or from version 2 under `mcp.servers`, as older VS Code files have them.

It merges all its files, and makes an empty one if it finds none. Globs under `tools` and `permission` match tools as
SERVER_TOOL, and the last that matches decides.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from mcp_durable.catalog.clients import rules
from mcp_durable.catalog.clients.dialect import CallTimeout, Dialect, OAuthKeys, Rules
from mcp_durable.catalog.clients.rules import NameRule
from mcp_durable.catalog.clients.setup import Setup, UserFolders, matching, objects_in, settings, texts
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.profiles import Profile

_LIMIT = 60
_NAMES = ("opencode.jsonc", "opencode.json")
_IN_A_PROJECT = (*_NAMES, *(f".opencode/{name}" for name in _NAMES))
_AGENTS = ("agent/**/*.md", "agents/**/*.md")
_OFF = (False, "deny")


def _folders(user: UserFolders) -> list[Path]:
    usual = user.xdg / "opencode"
    return [usual, user.home / ".opencode", user.named_by("OPENCODE_CONFIG_DIR", usual)]


def _user_files(user: UserFolders) -> list[Path]:
    files = [folder / name for folder in _folders(user) for name in _NAMES]
    return [*files, user.xdg / "opencode/config.json", user.named_by("OPENCODE_CONFIG", files[0])]


def _layers(user: UserFolders) -> list[Path]:
    return matching(
        user.managed("etc/opencode", "Library/Application Support/opencode", "ProgramData/opencode"), *_NAMES
    )


def _tables(data: JsonObject) -> list[JsonObject]:
    """For every agent, and for each."""
    holders = (data, *objects_in(data.get("agent")), *objects_in(data.get("mode")))
    return [object_at(holder, key) for holder in holders for key in ("tools", "permission")]


def _name_rules(setup: Setup) -> Iterator[NameRule]:
    files = [*_user_files(setup.user), *_layers(setup.user), setup.file, *setup.in_projects(*_IN_A_PROJECT)]
    for path, data in settings(files):
        yield from (NameRule(path, pattern) for table in _tables(data) for pattern in table)
        yield from (NameRule(path, str(rule.get("action"))) for rule in objects_in(data.get("permissions")))
    folders = (*_folders(setup.user), *(project / ".opencode" for project in setup.projects))
    for path, text in texts(file for folder in folders for file in matching(folder, *_AGENTS)):
        front_matter = text.partition("\n---")[0]
        yield from (NameRule(path, key) for key in re.findall(r"""(?m)^ {1,2}["']?([\w*?-]+)["']?:""", front_matter))


def _tool_switches(data: JsonObject, server: str, tool: str) -> Iterator[tuple[JsonObject, str, object]]:
    """Where all of a server's tools are off and some are then switched on, ours is as the most guarded of those."""
    prefix, name = (re.sub(r"[^\w-]", "_", each, flags=re.ASCII) for each in (f"{server}_", f"{server}_{tool}"))
    everywhere = [pair for table in _tables(data)[:2] for pair in table.items()]
    for table in _tables(data):
        verdicts = [value for glob, value in (*everywhere, *table.items()) if rules.glob_matches(glob, name)]
        allowed = [
            value for glob, value in table.items() if glob.startswith(prefix) and value in (True, "allow", "ask")
        ]
        is_hidden = bool(verdicts) and verdicts[-1] in _OFF
        yield table, name, max(allowed, key=lambda value: value == "ask") if is_hidden and allowed else None


DIALECT = Dialect(
    name="opencode",
    syntax="opencode",
    user_files=_user_files,
    reads_every_file=True,
    project_files=_IN_A_PROJECT,
    stdio_type="local",
    writes_stdio_type=True,
    command_is_list=True,
    env_key="environment",
    passes_environment=True,
    http_type="remote",
    oauth=OAuthKeys(
        {"scopes": "oauth.scope"},
        scopes_are_text=True,
        implied={"redirect_uri": "http://127.0.0.1/mcp/oauth/callback", "callback_port": 19876},
    ),
    call_timeout=CallTimeout("timeout", 1e-3, _LIMIT, file_wide=("experimental", "mcp_timeout")),
    rules=Rules(by_name=_name_rules, joins_entries=True, layers=_layers, tool_switches=_tool_switches),
)
# It also sends its words for Stop after every call that was answered.
PROFILE = Profile(
    title="opencode",
    names=("opencode",),
    limit=_LIMIT,
    timeout_reason="*Request timed out*",
    stop_reason="AbortError*",
    progress_extends_limit=True,
    tasks_only_on_request=True,
)


def has_marks(data: JsonObject) -> bool:
    entries = map(object_at, object_at(data, "mcp", "servers").values())
    return any(entry.get("type") in (DIALECT.stdio_type, DIALECT.http_type) for entry in entries)
