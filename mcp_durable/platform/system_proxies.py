"""The network proxies that are set for the whole system, and not by variables."""

import sys
import urllib.request


def as_variables() -> dict[str, str]:
    """Only macOS and Windows have such settings."""
    found = urllib.request.getproxies() if sys.platform in ("darwin", "win32") else {}
    return {f"{kind}_proxy": value for kind, value in found.items()}
