"""When to answer a request with a hand-off, before its client gives up.

It knows how long each known client waits, and what a call has shown of its own client. Making the hand-off is left to
the gateway. A client whose limit is not known gets none, except for an approval or a task.
"""

import re
from functools import lru_cache

from mcp_durable.core.calls import Call
from mcp_durable.core.states import PauseReason

PROMPT = 5.0
"""For a caller that loses nothing by a hand-off, or that waits for a person."""
DEFAULT_WAIT = 45.0
"""How long `durable_wait` waits when nothing is known of the client."""

KNOWN_CLIENTS: dict[str, float | None] = {
    "claude-code": 280,
    "claude-ai": 50,  # Claude Desktop
    "claude-desktop": 50,
    "local-agent-mode": 50,
    "cline": 50,
    "codex": 50,  # older builds give up at 60 s
    "cursor": 25,
    "gemini-cli": 570,
    "inspector": 50,
    "opencode": 50,
    "visual-studio-code": None,  # it never gives up
    "zed": 50,
}
"""Seconds, by words in `clientInfo.name`."""


@lru_cache(maxsize=64)
def client_patience(client_name: str) -> float | None:
    words = f"-{re.sub(r'[^a-z0-9]+', '-', client_name[:200].lower())}-"
    return next((seconds for name, seconds in KNOWN_CLIENTS.items() if f"-{name}-" in words), None)


def patience(setting: str | float, client_name: str, call: Call, *, tasks: bool, prompted: bool) -> float | None:
    """Seconds from a request's arrival to its hand-off; `None` for never.

    `tasks`: it declares the tasks extension. `prompted`: its own client is asking for the approval.
    """
    if setting == "off":
        return None
    if tasks and call.job and call.job.kind == "task":  # the upstream itself has handed off
        return 0
    if not isinstance(setting, str):
        return setting
    if tasks:
        return PROMPT
    if call.pause_reason is PauseReason.APPROVAL and not prompted:
        return PROMPT
    known = client_patience(client_name)
    if call.timed_out_after and call.timed_out_after >= 19.5:  # we start the clock a moment after the client does
        return min(call.timed_out_after - 5, known or call.timed_out_after)
    return known


def collecting_patience(setting: str | float, client_name: str, call: Call, asked: float | None) -> float:
    """The same for `durable_wait`, which `asked` to wait, for an approval too.

    Only its client's own limit cuts that short.
    """
    if asked is None and not isinstance(setting, str):
        return setting
    limit = patience("auto", client_name, call, tasks=False, prompted=True)
    if asked is None:
        return DEFAULT_WAIT if limit is None else limit
    return asked if limit is None else min(asked, limit)
