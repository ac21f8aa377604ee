"""Claude Code. Beside the user's servers, its file has servers for each project, and those switched off there.

Its settings are in other files: an administrator's, the user's and each project's. They allow and deny servers by name,
command or URL, and tools by name.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from mcp_durable.catalog.clients import extensions, rules
from mcp_durable.catalog.clients.dialect import CREDENTIALS, CallTimeout, ClientOnly, Dialect, OAuthKeys, Rules
from mcp_durable.catalog.clients.extensions import Brought
from mcp_durable.catalog.clients.rules import Gate, NameRule
from mcp_durable.catalog.clients.setup import Setup, UserFolders, matching, names_in, objects_in, settings
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.profiles import NEVER, Profile
from mcp_durable.platform import environments, paths

_PROJECT_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
_WITH_TOOL_LISTS = ("agents/**/*.md", "commands/**/*.md", "skills/*/SKILL.md")
_IN_EACH_LIST_KEY = "McpServers"
_SERVER_SWITCHES = ("disabledMcpServers", "disabledMcpjsonServers", "enabledMcpjsonServers")


def _folder(user: UserFolders) -> Path:
    return user.named_by("CLAUDE_CONFIG_DIR", user.home / ".claude")


def _user_file(user: UserFolders) -> Path:
    return user.named_by("CLAUDE_CONFIG_DIR", user.home) / ".claude.json"


def _managed_files(user: UserFolders) -> list[Path]:
    usual = user.managed("etc/claude-code", "Library/Application Support/ClaudeCode", "Program Files/ClaudeCode")
    folders = (usual, user.named_by("CLAUDE_CODE_MANAGED_SETTINGS_PATH", usual))
    files = [path for each in folders for path in matching(each, "managed-settings.json", "managed-settings.d/*.json")]
    return [*files, _folder(user) / "remote-settings.json"]


def _gates(setup: Setup) -> Iterator[Gate]:
    """One for each project, and one for any other folder."""
    managed = list(settings(_managed_files(setup.user), _IN_EACH_LIST_KEY))
    users = list(settings([_folder(setup.user) / "settings.json"], _IN_EACH_LIST_KEY))
    only_managed = any(data.get("allowManagedMcpServersOnly") for _, data in managed)
    for files in ([], *(matching(project, *_PROJECT_SETTINGS) for project in setup.projects)):
        others = [*users, *settings(files, _IN_EACH_LIST_KEY)]
        if only_managed:
            others = [(path, data | {"allowedMcpServers": None}) for path, data in others]
        variables = {
            name: str(value) for _, data in (*others, *managed) for name, value in object_at(data, "env").items()
        }
        yield rules.server_lists([*managed, *others], environments.merged(setup.user.environ, variables))


def _name_rules(setup: Setup) -> Iterator[NameRule]:
    folder = _folder(setup.user)
    files = [*_managed_files(setup.user), folder / "settings.json", *setup.in_projects(*_PROJECT_SETTINGS)]
    sections = list(settings(files))
    for path, data in settings([_user_file(setup.user), setup.file]):
        projects = object_at(data, "projects")
        sections += [(path, object_at(projects, name)) for name in projects if Path(name) in setup.projects]
    for path, section in sections:
        yield from rules.about_servers(path, (name for key in _SERVER_SWITCHES for name in names_in(section.get(key))))
        yield from rules.qualified_names(
            path, str([section.get(key) for key in ("permissions", "hooks", "allowedTools")])
        )
    yield from rules.qualified_names_in(matching(folder, *_WITH_TOOL_LISTS))
    yield from rules.qualified_names_in(setup.in_projects(*(f".claude/{each}" for each in _WITH_TOOL_LISTS)))


def _plugins(user: UserFolders) -> Iterator[Brought]:
    for _, data in extensions.manifests([_folder(user) / "plugins/installed_plugins.json"]):
        for copies in object_at(data, "plugins").values():
            for copy in objects_in(copies if isinstance(copies, list) else [copies]):
                if isinstance(copy.get("installPath"), str):
                    yield from extensions.of_plugins(Path(copy["installPath"]), "")


DIALECT = Dialect(
    name="claude-code",
    syntax="braces",
    user_files=lambda user: [_user_file(user)],
    project_files=(".mcp.json",),
    known_by=(".claude.json", ".mcp.json"),
    writes_stdio_type=True,
    passes_environment=True,
    oauth=OAuthKeys(scopes_are_text=True),
    call_timeout=CallTimeout("timeout", 1e-3, least=1),
    client_only=(ClientOnly("headersHelper", CREDENTIALS),),
    rules=Rules(
        _gates, _name_rules, projects=lambda data: object_at(data, "projects"), extensions=_plugins, drops_twins=True
    ),
)
# It would give up in silence after 30 minutes with no progress, which our heartbeats prevent.
PROFILE = Profile(
    title="Claude Code",
    names=("claude-code",),
    limit=NEVER,
    timeout_reason="*Request timed out*",
    stop_reason="AbortError*",
    ends_servers_by_sigint=True,
    shows_only_structured=True,
    shows_links=True,
    tasks_only_on_request=True,
)


def has_marks(data: JsonObject) -> bool:
    return "projects" in data or "numStartups" in data


def project_sections(data: JsonObject) -> list[tuple[str, ...]]:
    projects = object_at(data, "projects")
    return [("projects", name, "mcpServers") for name in projects if object_at(projects, name, "mcpServers")]


def project_of(data: JsonObject, workspace: Path) -> str | None:
    """It files a directory under its own path, or under its repository's."""
    projects = object_at(data, "projects")
    if not projects:
        return None
    here = Path(paths.real(workspace))
    repository = next((each for each in (here, *here.parents) if os.path.exists(each / ".git")), here)
    by_path = {paths.key(os.path.realpath(name)): name for name in projects if "\0" not in name}
    return by_path.get(paths.key(here)) or by_path.get(paths.key(repository))


def disabled_servers(project: JsonObject) -> list[str]:
    return names_in(project.get("disabledMcpServers"))
