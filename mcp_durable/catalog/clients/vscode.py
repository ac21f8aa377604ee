"""VS Code. Its older files have the servers under `mcp.servers`. Only the editor can resolve an `${input:…}`."""

from collections.abc import Iterator
from pathlib import Path

from mcp_durable.catalog.clients import copilot, editor_state, extensions, rules
from mcp_durable.catalog.clients.dialect import ClientOnly, Dialect, Rules
from mcp_durable.catalog.clients.extensions import Brought
from mcp_durable.catalog.clients.rules import Gate, NameRule
from mcp_durable.catalog.clients.setup import Setup, UserFolders, matching, objects_in, settings
from mcp_durable.core.jsontext import object_at
from mcp_durable.core.profiles import NEVER, Profile

SECTION = "servers"


def _folder(user: UserFolders) -> Path:
    return user.applications / "Code/User"


def _user_files(user: UserFolders) -> list[Path]:
    """Each profile has its own."""
    return [_folder(user) / "mcp.json", *matching(_folder(user), "profiles/*/mcp.json")]


def _gates(setup: Setup) -> Iterator[Gate]:
    yield copilot.managed_gate(setup.user)
    files = matching(_folder(setup.user), "settings.json", "profiles/*/settings.json")
    for file in settings(files + setup.in_projects(".vscode/settings.json"), about="chat.mcp."):
        yield rules.server_lists([file], setup.user.environ, "chat.mcp.allowedServers", "chat.mcp.deniedServers")


def _name_rules(setup: Setup) -> Iterator[NameRule]:
    switches = ("mcp.enablement", "chat/selectedTools")
    return editor_state.switched_servers(_folder(setup.user), switches, r'"mcp\.config\.\w+\.([^"]+)",\s*false')


def _extensions(user: UserFolders) -> Iterator[Brought]:
    for path, manifest in extensions.manifests(matching(user.home, ".vscode/extensions/*/package.json")):
        providers = objects_in(object_at(manifest, "contributes").get("mcpServerDefinitionProviders"))
        yield from (Brought(str(each.get("id")), path) for each in providers)


DIALECT = Dialect(
    name="vscode",
    syntax="editor",
    user_files=_user_files,
    reads_every_file=True,
    project_files=(".vscode/mcp.json",),
    writes_stdio_type=True,
    passes_environment=True,
    client_only=(
        ClientOnly("sandboxEnabled", "it runs in the editor's sandbox, where the proxy cannot keep its journal"),
    ),
    direct_only=(ClientOnly("dev.debug", "the editor debugs its command"),),
    rules=Rules(_gates, _name_rules, has_profiles=True, extensions=_extensions),
)
# It makes a task of every call that can be one, and then its Stop reaches no server.
PROFILE = Profile(
    title="VS Code",
    names=("visual-studio-code", "code-oss", "vscodium"),
    limit=NEVER,
    stop_reason="",
    shows_only_structured=True,
    server_grace=10,
)
