"""What the sanitizer says about its work."""

from dataclasses import dataclass
from typing import Any

from mcp_durable.core import jsontext


@dataclass(frozen=True)
class Repair:
    path: str
    """A JSON pointer into the tool."""
    kind: str
    detail: str
    lossless: bool
    """Whether the schema still refuses everything that its author meant it to refuse."""


class Unrepairable(Exception):
    """The tool is withheld; the message is the reason."""


class Log:
    """The repairs of one tool, in order and without repeats."""

    def __init__(self) -> None:
        self.repairs: dict[Repair, None] = {}
        self.widenings = 0
        """How often a schema was made to accept more than a validator would have."""

    def kept(self, path: str, kind: str, detail: str) -> None:
        self.repairs[Repair(path, kind, detail, lossless=True)] = None

    def lost(self, path: str, kind: str, detail: str) -> None:
        self.repairs[Repair(path, kind, detail, lossless=False)] = None
        self.widenings += 1


def below(path: str, key: str | int) -> str:
    """The JSON pointer one step under `path`."""
    return f"{path}/{str(key).replace('~', '~0').replace('/', '~1')}"


def brief(value: Any, limit: int = 80) -> str:
    """A value for a message: JSON, so that it stays on one line, and cut short."""
    text = jsontext.dumps(value)
    return text if len(text) <= limit else f"{text[:limit]}..."
