"""What we know of each client, one file for each. To add a client, write its file and list it here."""

from mcp_durable.catalog.clients import (
    claude_code,
    claude_desktop,
    cline,
    codex,
    cursor,
    gemini,
    inspector,
    opencode,
    vscode,
    windsurf,
    zed,
)
from mcp_durable.catalog.clients.dialect import Dialect

DIALECTS: dict[str, Dialect] = {
    client.DIALECT.name: client.DIALECT
    for client in (
        claude_desktop,
        claude_code,
        cursor,
        vscode,
        codex,
        gemini,
        windsurf,
        zed,
        cline,
        inspector,
        opencode,
    )
}

# People paste entries from one client's file into another's, so every client's keys are read in any file.
URL_KEYS = tuple(sorted({each.url_key for each in DIALECTS.values()}, key=lambda key: (key == "url", key)))
ENV_KEYS = tuple(sorted({each.env_key for each in DIALECTS.values()}))
ENABLED_TOOLS_KEYS = tuple(key for each in DIALECTS.values() for key in each.enabled_tools_keys)
DISABLED_TOOLS_KEYS = tuple(key for each in DIALECTS.values() for key in each.disabled_tools_keys)
# In reverse, because the last one wins and Codex's are also our own.
STARTUP_TIMEOUT_KEYS = tuple(pair for each in reversed(DIALECTS.values()) for pair in each.startup_timeout_keys)
