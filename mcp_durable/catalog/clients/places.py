"""Where each client keeps the user's servers."""

from collections.abc import Mapping
from pathlib import Path


def default_file(client: str, *, platform: str, user_home: Path, environ: Mapping[str, str]) -> Path:
    """Of the places that a client reads, the first that exists, or else its usual one."""

    def directory(variable: str, default: Path) -> Path:
        return Path(environ.get(variable) or default)

    xdg = directory("XDG_CONFIG_HOME", user_home / ".config")
    apps, zed = xdg, xdg / "zed"
    if platform == "darwin":
        apps, zed = user_home / "Library/Application Support", user_home / ".config/zed"
    elif platform == "win32":
        apps = directory("APPDATA", user_home / "AppData/Roaming")
        zed = apps / "Zed"
    places = {
        "claude-desktop": [apps / "Claude/claude_desktop_config.json"],
        "claude-code": [directory("CLAUDE_CONFIG_DIR", user_home) / ".claude.json"],
        "cursor": [user_home / ".cursor/mcp.json"],
        "vscode": [apps / "Code/User/mcp.json"],
        "codex": [directory("CODEX_HOME", user_home / ".codex") / "config.toml"],
        "gemini": [user_home / ".gemini/settings.json"],
        "windsurf": [user_home / ".codeium/windsurf/mcp_config.json"],
        "zed": [zed / "settings.json"],
        "cline": [
            apps / "Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
            user_home / ".cline/data/settings/cline_mcp_settings.json",
        ],
        "inspector": [user_home / ".mcp-inspector/mcp.json"],
        "opencode": [xdg / "opencode/opencode.jsonc", xdg / "opencode/opencode.json"],
    }[client]
    return next((place for place in places if place.exists()), places[0])


PROJECT_FILES = {
    "claude-code": (".mcp.json",),
    "cursor": (".cursor/mcp.json",),
    "vscode": (".vscode/mcp.json",),
    "codex": (".codex/config.toml",),
    "gemini": (".gemini/settings.json",),
    "zed": (".zed/settings.json",),
    "opencode": ("opencode.jsonc", "opencode.json"),
}
