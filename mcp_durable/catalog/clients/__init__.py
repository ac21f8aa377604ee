"""What we know of each client, one file for each. To add a client, write its file and list it here.

A client's dialect says how it lists its servers, and its profile how it behaves on the wire.
"""

from functools import lru_cache

from mcp_durable.catalog.clients import (
    claude_code,
    claude_desktop,
    cline,
    codex,
    continue_,
    copilot,
    cursor,
    frameworks,
    gemini,
    goose,
    inspector,
    opencode,
    vscode,
    windsurf,
    zed,
)
from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.core import profiles
from mcp_durable.core.profiles import Profile

_WITH_FILES = (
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
    copilot,
    continue_,
    goose,
)

DIALECTS: dict[str, Dialect] = {client.DIALECT.name: client.DIALECT for client in _WITH_FILES}
PROFILES: tuple[Profile, ...] = (
    *(client.PROFILE for client in _WITH_FILES),
    frameworks.PYDANTIC_AI,
    frameworks.OUR_PYTHON_CLIENT,
    frameworks.OUTER_PROXY,
    frameworks.PYTHON_SDK,  # last, since its one word is in many names
)


@lru_cache(maxsize=64)
def profile_of(client_name: str) -> Profile:
    return profiles.find(PROFILES, client_name)


MODEL_KEYS = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "OPENAI_API_KEY", "OPENROUTER_API_KEY"),
    *("GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
)
"""What agents reach their own models with. Those that pass on their whole environment give these to every server."""

# People paste entries from one client's file into another's, so every client's keys are read in any file.
URL_KEYS = tuple(sorted({each.url_key for each in DIALECTS.values()}, key=lambda key: (key == "url", key)))
ENV_KEYS = tuple(sorted({each.env_key for each in DIALECTS.values()}))
ENABLED_TOOLS_KEYS = tuple(key for each in DIALECTS.values() for key in each.enabled_tools_keys)
ENV_NAMES_KEYS = tuple(each.env_names_key for each in DIALECTS.values() if each.env_names_key)
CLIENT_ONLY = tuple(key for each in DIALECTS.values() for key in each.client_only)
DISABLED_TOOLS_KEYS = tuple(key for each in DIALECTS.values() for key in each.disabled_tools_keys)
# In reverse, because the last one wins and Codex's are also our own.
STARTUP_TIMEOUT_KEYS = tuple(pair for each in reversed(DIALECTS.values()) for pair in each.startup_timeout_keys)
