"""`.env` files, as python-dotenv parses them. No value is expanded, and no line is passed over in silence."""

import io
import re
from pathlib import Path

from mcp_durable.core.errors import ConfigError

# Editors keep these backslashes and python-dotenv does not, so "C:\temp" could mean two things.
_DISPUTED_ESCAPE = re.compile(r"""[^=]*=\s*(?:"(?:[^"\\]|\\[^abftv'])*+\\|'[^'\\]*+(?:\\[^\\'][^'\\]*+)*+\\)""")


def parse(path: Path, text: str) -> dict[str, str]:
    from dotenv.parser import parse_stream  # `dotenv_values` would only log a bad line

    values = {}
    for name, value, original, failed in parse_stream(io.StringIO(text, newline=None)):
        statement = original.string.lstrip()
        line = original.line + original.string.removesuffix(statement).count("\n")
        if name is None and not failed:
            continue  # a comment
        if name is None or value is None or not re.fullmatch(r"[\w.-]+", name):
            raise ConfigError(f"{path}, line {line} is not NAME=value, or lacks its closing quote.")
        if _DISPUTED_ESCAPE.match(statement):
            raise ConfigError(
                f"{path}, line {line}: programs disagree on what a backslash in this value means. "
                "Put the value in double quotes, and write each backslash twice."
            )
        values[name] = value
    return values
