"""What an HTTP status proves about a request. This is the one place that decides, and it is pure.

A request counts as not taken only where HTTP or MCP defines the status as a refusal to act on it. The words in a body
prove nothing. Nor does 400: servers send it for any exception, also for one that came after the tool had run.
"""

from mcp_durable.wire import messages, revisions

FOLLOWED_REDIRECTS = (307, 308)
"""They ask for the very same request at another address. 302 and 303 may come after the work was done."""

_REFUSALS = frozenset(
    {
        *(301, *FOLLOWED_REDIRECTS, 404, 405, 410, 421),  # no such endpoint or session here
        *(401, 403, 407),  # not with these credentials
        *(411, 413, 414, 415, 426, 431),  # not in this form
        429,  # not now
    }
)
_REFUSING_ERRORS = (messages.HEADER_MISMATCH, messages.MISSING_CAPABILITY, messages.UNSUPPORTED_VERSION)
"""With these, MCP has a server answer 400 instead of acting."""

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


def is_harmless(method: str) -> bool:
    """Whether the protocol makes this request safe to send twice, so that no proof is needed."""
    return method in _HARMLESS_METHODS
