"""When to answer a request with a hand-off.

An agent that is told to go on may reorder its writes. So a hand-off comes only just before its client would give up,
and a client with no known limit gets none. Making the hand-off is left to the gateway.
"""

from mcp_durable.core.calls import Call
from mcp_durable.core.profiles import NEVER
from mcp_durable.core.states import PauseReason

APPROVAL_WAIT = 4.6
"""Someone must be told that an approval is wanted. This is just short of 5 s, the shortest usual limit."""
UNKNOWN_CLIENT_WAIT = 45.0
"""How long `durable_wait` waits for a client whose limit nobody knows. Most give up at 60 s."""


def bearable(limit: float | None) -> float:
    """Shortly before the limit. The margin is for a commit and a busy client."""
    if limit is None:
        return NEVER
    margin = min(max(limit / 10, 1), 5)
    return limit - min(margin, limit / 4)


def awaits_operator(call: Call, *, prompted: bool) -> bool:
    """`prompted`: the call's own client is asking its user for the approval."""
    return call.pause_reason is PauseReason.APPROVAL and not prompted


def patience(setting: str | float, call: Call, *, tasks: bool, prompted: bool) -> float:
    """Seconds from a request's arrival to a hand-off that is due whatever its client can bear, or `NEVER`.

    `tasks`: it declares the tasks extension.
    """
    if setting == "off":
        return NEVER
    if tasks and call.open_task:  # the upstream itself has handed off
        return 0
    if not isinstance(setting, str):
        return setting
    return APPROVAL_WAIT if awaits_operator(call, prompted=prompted) else NEVER


def collecting_patience(setting: str | float, limit: float | None, asked: float | None) -> float:
    """The same for `durable_wait`, which has `asked` to wait, for an approval too."""
    if asked is not None:
        return asked
    if limit is not None:
        return NEVER
    return UNKNOWN_CLIENT_WAIT if isinstance(setting, str) else max(setting, UNKNOWN_CLIENT_WAIT)
