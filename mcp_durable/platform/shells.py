"""Command lines as people type and paste them, for this system's shell. Nothing here runs one."""

import sys
from collections.abc import Sequence

if sys.platform == "win32":
    from mcp_durable.platform.windows.command_lines import split
    from mcp_durable.platform.windows.powershell import command_line, quoted

else:
    import shlex
    from shlex import quote as quoted
    from shlex import split

    def command_line(words: Sequence[str], folder: str | None = None) -> str:
        """With a `folder`, it goes there first, and runs nothing if it cannot."""
        return shlex.join(words) if folder is None else f"cd {quoted(folder)} && {shlex.join(words)}"


__all__ = ["command_line", "quoted", "split"]
