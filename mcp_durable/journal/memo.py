"""What a connection knows of the journal without asking it."""

from typing import Any

from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope

MOST_ENVELOPES = 1024


class Memo:
    """Never ahead of the tables: whatever changes a row changes its entry here too."""

    def __init__(self) -> None:
        self.calls: dict[str, tuple[Call, tuple[Any, ...]]] = {}
        """Those that a request waits for, each with its derived columns."""
        self.envelopes: dict[str, Envelope] = {}
        self.nobody_in_line = False
        self.latest_event = 0
        """0 when it is not known."""

    def clear(self) -> None:
        self.calls.clear()
        self.envelopes.clear()
        self.nobody_in_line = False
        self.latest_event = 0
