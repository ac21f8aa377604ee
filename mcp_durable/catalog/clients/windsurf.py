"""Windsurf, which is now Devin Desktop and has moved its file."""

from collections.abc import Iterator
from pathlib import Path

from mcp_durable.catalog.clients import rules
from mcp_durable.catalog.clients.dialect import Dialect, Rules
from mcp_durable.catalog.clients.rules import NameRule
from mcp_durable.catalog.clients.setup import Setup, UserFolders
from mcp_durable.core.profiles import Profile


def _folder(user: UserFolders) -> Path:
    return (user.applications if user.platform == "win32" else user.xdg) / "devin"


def _name_rules(setup: Setup) -> Iterator[NameRule]:
    in_projects = setup.in_projects(".devin/config.json", ".devin/config.local.json")
    return rules.qualified_names_in([_folder(setup.user) / "config.json", *in_projects])


DIALECT = Dialect(
    name="windsurf",
    syntax="editor",
    user_files=lambda user: [_folder(user) / "mcp_config.json", user.home / ".codeium/windsurf/mcp_config.json"],
    project_files=(".devin/mcp_config.json",),
    known_by=("windsurf", "devin", ".devin"),
    url_key="serverUrl",
    disabled_tools_keys=("disabledTools",),
    rules=Rules(by_name=_name_rules),
)
# Nothing reliable is known of how it gives up, so it gets the general rules.
PROFILE = Profile(title="Windsurf", names=("windsurf",))
