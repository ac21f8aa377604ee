"""Nothing that a token opened outlasts it.

An envelope dies when it or an ancestor is cancelled or expires, and its calls are cancelled with it. An access token
only expires: its caller has left, and its calls go on.
"""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from mcp_durable.core.delivery import Ending, Report
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.gateway.http.access import Identity
from mcp_durable.gateway.http.replies import HttpReply
from mcp_durable.gateway.http.streams import RequestStream
from mcp_durable.gateway.request import Request
from mcp_durable.gateway.tokens import TokenWatch
from mcp_durable.wire import messages

_GRACE = 2.0
_EXPIRED = (
    "The access token expired while this request was open. A tool call goes on: "
    "send the same request again with a fresh token to get its answer."
)


class TokenEnd(NamedTuple):
    words: str
    grace: float
    """How long its requests have to be told that their calls were cancelled. They hear nothing else meanwhile."""


OnEnd = Callable[[TokenEnd], None]


class Lease:
    """Calls `on_end` when the identity's token ends, unless it is closed first."""

    def __init__(self, tokens: TokenWatch, identity: Identity, on_end: OnEnd) -> None:
        self._tokens = tokens
        self._on_end = on_end
        self._expires_at = identity.expires_at
        self._timer: asyncio.TimerHandle | None = None
        tokens.add(identity.caller, self._envelope_died)
        self._expire_in_time()

    def renew(self, expires_at: float | None) -> None:
        """Its caller has shown another access token."""
        if self._expires_at is not None and expires_at is not None:
            self._expires_at = max(self._expires_at, expires_at)

    def close(self) -> None:
        self._tokens.remove(self._envelope_died)
        if self._timer:
            self._timer.cancel()

    def _envelope_died(self, words: str) -> None:
        self._on_end(TokenEnd(words, _GRACE))

    def _expire_in_time(self) -> None:
        if self._expires_at is not None:
            self._timer = asyncio.get_running_loop().call_later(self._expires_at - time.time(), self._expire)

    def _expire(self) -> None:
        if self._expires_at is not None and self._expires_at > time.time():
            self._expire_in_time()
        else:
            self._on_end(TokenEnd(_EXPIRED, 0))


def cut_off(requests: list[Request], end: TokenEnd) -> list[JsonObject]:
    """Their caller has left. Returns a response for each, so that its client does not wait for ever."""
    waiting = [each for each in requests if not each.gone]
    for each in waiting:
        each.abandon(Report(Ending.LEFT, time.time(), "its token ended"))
    # Not a 401, which would say that nothing was done.
    return [messages.response(each.id, {"error": messages.cut_off(end.words).error}) for each in waiting]


def cut_off_reply(reply: HttpReply | RequestStream, requests: list[Request], is_batch: bool, end: TokenEnd) -> None:
    def cut() -> None:
        if not reply.ended and (responses := cut_off(requests, end)):
            reply.end_with(responses if is_batch else responses[0])

    reply.muted = True
    asyncio.get_running_loop().call_later(end.grace, cut)
