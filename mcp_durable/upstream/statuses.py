"""What an HTTP status proves about a request. This is the one place that decides, and it is pure.

A request counts as not taken only where HTTP or MCP defines the status as a refusal to act on it. The words in a body
prove nothing. Nor does 400: servers send it for any exception, also for one that came after the tool had run.
"""

import re

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.wire import messages, revisions

_REFUSALS = frozenset(
    {
        *(301, 307, 308, 404, 405, 410, 421),  # no such endpoint or session here
        *(401, 403, 407),  # not with these credentials
        *(411, 413, 414, 415, 426, 431),  # not in this form
        429,  # not now
    }
)
_REFUSING_ERRORS = (messages.HEADER_MISMATCH, messages.MISSING_CAPABILITY, messages.UNSUPPORTED_VERSION)
"""With these, MCP has a server answer 400 instead of acting."""
_OF_A_GATEWAY = (502, 504)
"""They say that another server did not answer. It may still be at work."""

NO_SUCH_SESSION = (404, 410)
_NOT_ABOUT_THE_SESSION = (405, 407, 408, 411, 413, 414, 415, 429, 431)
_OF_A_SESSION = re.compile(r"session|not (been |yet )?initiali[sz]ed|before initiali[sz]", re.IGNORECASE)

_HARMLESS_METHODS = frozenset(
    {
        *("initialize", "server/discover", "ping", "logging/setLevel", "completion/complete"),
        *("tools/list", "prompts/list", "prompts/get", "resources/list", "resources/templates/list", "resources/read"),
        *("resources/subscribe", "resources/unsubscribe", revisions.LISTEN),
        *("tasks/get", "tasks/list", "tasks/result", "tasks/cancel"),
    }
)


def proves_not_taken(status: int, error_code: object = None) -> bool:
    """`error_code` is that of the JSON-RPC error in the body, if there is one."""
    return status in _REFUSALS or (status == 400 and error_code in _REFUSING_ERRORS)


def may_carry_answer(status: int, method: str) -> bool:
    """Whether a response with the request's id, in the body of this failure, is the server's own last word."""
    return status >= 400 and (status not in _OF_A_GATEWAY or is_harmless(method))


def may_refuse_session(status: int) -> bool:
    """Servers turn a forgotten session away with many a status, so this is only a reason to look."""
    return 400 <= status < 500 and status not in _NOT_ABOUT_THE_SESSION


def speaks_of_session(error: JsonObject) -> bool:
    """As much a reason, and no more a proof."""
    return _OF_A_SESSION.search(str(error.get("message"))[:1000]) is not None


def refuses_session(probe: str, status: int, error: JsonObject) -> bool:
    """For a request that any live session should take. Some servers have no `ping`, and some gateways forbid it."""
    if speaks_of_session(error):
        return True
    if probe == "ping":
        return status in (400, 401, *NO_SUCH_SESSION) and error.get("code") != messages.METHOD_NOT_FOUND
    return may_refuse_session(status) or status == 500


def is_harmless(method: str) -> bool:
    """Whether the protocol makes this request safe to send twice, so that no proof is needed."""
    return method in _HARMLESS_METHODS
