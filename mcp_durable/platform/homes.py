"""Which home and which catalogs a command means: by its options, then by its environment, then by default."""

import os
import sys
from collections.abc import Mapping, Sequence


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def home(given: str | None, environ: Mapping[str, str]) -> str:
    if named := given or environ.get("MCP_DURABLE_HOME"):
        return _absolute(named)
    if sys.platform == "win32":
        from mcp_durable.platform.windows import homes

        return homes.default()
    import platformdirs

    return _absolute(platformdirs.user_state_dir("mcp-durable", appauthor=False))


def configs(given: Sequence[str], environ: Mapping[str, str]) -> list[str]:
    named = given or environ.get("MCP_DURABLE_CONFIG", "").split(os.pathsep)
    return [_absolute(path) for path in named if path]
