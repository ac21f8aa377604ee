"""What a client's message must not be, before anything is done with it: ambiguous, or too large to keep.

Much of a message is passed on as it came. So it may hold no other spelling of a method or a key that we read or set:
a server that ignores case would read that one, and no rule would have seen it.
"""

from collections.abc import Iterable
from typing import Any

from mcp_durable.core import jsontext, meta
from mcp_durable.core.folding import Clash, fold
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.wire import revisions
from mcp_durable.wire.messages import INVALID_PARAMS, INVALID_REQUEST, RpcError

MOST_CAPABILITIES = 64 * 1024
"""In bytes of JSON. They are stored with each call."""
LONGEST_LABEL = 1024
"""In characters: a request's id, a progress token, a client's name or a method."""

# Programs that dump the Python SDK's models without their aliases send these. No decision of ours rests on them.
_SNAKE_CASE = frozenset({"meta", "progress_token", "idempotency_key"})


class Spellings:
    """Names that must be spelled exactly so, or not be there."""

    def __init__(self, *names: str) -> None:
        self._exact = frozenset(names) | _SNAKE_CASE
        self._by_fold = {fold(name): name for name in names}

    def meant_by(self, given: str) -> str | None:
        """The name that this is another spelling of."""
        return None if given in self._exact else self._by_fold.get(fold(given.strip()))

    def check(self, keys: Iterable[str], place: str, code: int = INVALID_PARAMS) -> None:
        if self._exact.issuperset(keys):
            return
        for given in keys:
            if read := self.meant_by(given):
                advice = f'Leave it out, or spell it "{read}".'
                raise RpcError(code, f"In {place}, {Clash(given, read)}. Nothing was sent. {advice}")


_MESSAGE = Spellings("jsonrpc", "id", "method", "params")
_MAY_CONTINUE = ("_meta", "requestState", "inputResponses")
_ANY_PARAMS = Spellings("_meta")
_PARAMS = {
    "tools/call": Spellings("name", "arguments", "task", "idempotencyKey", *_MAY_CONTINUE),
    "prompts/get": Spellings("name", "arguments", *_MAY_CONTINUE),
    "resources/read": Spellings("uri", *_MAY_CONTINUE),
    "resources/subscribe": Spellings("uri", "_meta"),
    "resources/unsubscribe": Spellings("uri", "_meta"),
    "completion/complete": Spellings("ref", *_MAY_CONTINUE),
    "tasks/get": Spellings("taskId", "_meta"),
    "tasks/result": Spellings("taskId", "_meta"),
    "tasks/cancel": Spellings("taskId", "_meta"),
    "tasks/update": Spellings("taskId", "inputResponses", "_meta"),
}
_REF = Spellings("type", "name", "uri")
_REF_TYPES = Spellings("ref/prompt", "ref/resource")
_META = Spellings(
    *meta.IN_REQUESTS,
    *revisions.MODERN_REQUEST_META,
    revisions.RELATED_TASK,
    "progressToken",
    "traceparent",
    "tracestate",
    "baggage",
)


def check_keys(message: JsonObject, method: str, params: JsonObject) -> None:
    """Raises `RpcError`."""
    _MESSAGE.check(message, "the message", INVALID_REQUEST)
    _PARAMS.get(method, _ANY_PARAMS).check(params, "params")
    if "_meta" in params:
        _META.check(object_at(params, "_meta"), "params._meta")
    if method == "completion/complete":
        ref = object_at(params, "ref")
        _REF.check(ref, "params.ref")
        if meant := _REF_TYPES.meant_by(str(ref.get("type"))):
            raise RpcError(INVALID_PARAMS, f'params.ref.type must be spelled "{meant}". Nothing was sent.')


def check_label(label: Any, what: str, code: int = INVALID_PARAMS) -> None:
    """Raises `RpcError`. What is not text is measured as JSON."""
    if label is None or (type(label) is int and label.bit_length() < LONGEST_LABEL):
        return
    length = len(label if isinstance(label, str) else jsontext.encode(label))
    if length > LONGEST_LABEL:
        raise RpcError(code, f"{what} is {length} characters; the limit is {LONGEST_LABEL}. Nothing was sent.")


def check_stored(value: JsonObject, what_is: str) -> None:
    """For what a client says of itself. Raises `RpcError`."""
    if value and (size := len(jsontext.encode(value))) > MOST_CAPABILITIES:
        raise RpcError(INVALID_PARAMS, f"{what_is} {size} bytes; the limit is {MOST_CAPABILITIES}. Nothing was sent.")
