"""opencode. Its servers are under `mcp`, or from version 2 under `mcp.servers`, as older VS Code files have them."""

from mcp_durable.catalog.clients.dialect import CallTimeout, Dialect
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.profiles import Profile

DIALECT = Dialect(
    name="opencode",
    syntax="opencode",
    user_files=lambda user: [user.xdg / "opencode/opencode.jsonc", user.xdg / "opencode/opencode.json"],
    project_files=("opencode.jsonc", "opencode.json"),
    stdio_type="local",
    writes_stdio_type=True,
    command_is_list=True,
    env_key="environment",
    http_type="remote",
    call_timeout=CallTimeout("timeout", 1e-3, file_wide=("experimental", "mcp_timeout")),
)
# It also sends its words for Stop after every call that was answered.
PROFILE = Profile(
    title="opencode",
    names=("opencode",),
    limit=60,
    timeout_reason="*Request timed out*",
    stop_reason="AbortError*",
    progress_extends_limit=True,
    tasks_only_on_request=True,
)


def has_marks(data: JsonObject) -> bool:
    entries = map(object_at, object_at(data, "mcp", "servers").values())
    return any(entry.get("type") in (DIALECT.stdio_type, DIALECT.http_type) for entry in entries)
