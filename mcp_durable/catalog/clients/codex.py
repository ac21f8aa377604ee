"""Codex. Its file is TOML and expands no variables; an entry names the variables that it wants instead.

It rejects its whole file if an entry with a command has a key of a remote one, or the other way round.
"""

import re

from mcp_durable.catalog.clients.dialect import CallTimeout, Dialect
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.profiles import Profile

SECTION = "mcp_servers"
REMOTE_KEYS = ("http_headers", "env_http_headers", "bearer_token_env_var")
DIALECT = Dialect(
    name="codex",
    syntax="none",
    user_files=lambda user: [user.named_by("CODEX_HOME", user.home / ".codex") / "config.toml"],
    project_files=(".codex/config.toml",),
    enabled_tools_keys=("enabled_tools",),
    disabled_tools_keys=("disabled_tools",),
    startup_timeout_keys=(("startup_timeout_ms", 1e-3), ("startup_timeout_sec", 1)),
    call_timeout=CallTimeout("tool_timeout_sec", 1),
)
# It says the same for a timeout as for Stop, or in some builds nothing.
PROFILE = Profile(title="Codex", names=("codex",), limit=300, shows_only_structured=True, tasks_only_on_request=True)


def add_header(entry: JsonObject, name: str, template: str, literal: str) -> None:
    """Where `template` reads a variable, Codex says so with a key of its own. Otherwise the header is `literal`."""
    if bearer := re.fullmatch(r"Bearer \$\{(\w+)\}", template):
        entry["bearer_token_env_var"] = bearer[1]
    elif variable := re.fullmatch(r"\$\{(\w+):-\}", template):
        entry.setdefault("env_http_headers", {})[name] = variable[1]
    else:
        entry.setdefault("http_headers", {})[name] = literal
