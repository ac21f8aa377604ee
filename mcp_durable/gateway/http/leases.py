"""Nothing that a token opened outlasts it.

An envelope dies when it or an ancestor is cancelled or expires, and its calls are cancelled with it. An access token
only expires: its caller has left, and its calls go on.
"""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from mcp_durable.core import notices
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


class Cut(NamedTuple):
    """Why open requests are given no more time."""

    words: str
    grace: float
    """How long its requests have to be told that their calls were cancelled. They hear nothing else meanwhile."""
    reason: str = "its token ended"
    """For the record."""


STOPPED = Cut(notices.replica_ended(), 0, "its worker was stopped")
OnEnd = Callable[[Cut], None]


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
        self._on_end(Cut(words, _GRACE))

    def _expire_in_time(self) -> None:
        if self._expires_at is not None:
            self._timer = asyncio.get_running_loop().call_later(self._expires_at - time.time(), self._expire)

    def _expire(self) -> None:
        if self._expires_at is not None and self._expires_at > time.time():
            self._expire_in_time()
        else:
            self._on_end(Cut(_EXPIRED, 0))


def cut_off(requests: list[Request], cut: Cut) -> list[JsonObject]:
    """Their caller has left. Returns a response for each, so that its client does not wait for ever."""
    waiting = [each for each in requests if not each.gone]
    for each in waiting:
        each.abandon(Report(Ending.LEFT, time.time(), cut.reason))
    # Not a 401 or a 503, which would say that nothing was done.
    return [messages.response(each.id, {"error": messages.cut_off(_words_for(each, cut)).error}) for each in waiting]


def _words_for(request: Request, cut: Cut) -> str:
    call_id = request.waiter.call_id if request.waiter else None
    return f"{cut.words} {notices.waited_for(call_id)}" if call_id else cut.words


def cut_off_reply(reply: HttpReply | RequestStream, requests: list[Request], is_batch: bool, cut: Cut) -> None:
    def answer() -> None:
        if not reply.ended and (responses := cut_off(requests, cut)):
            reply.end_with(responses if is_batch else responses[0])

    reply.muted = True
    if cut.grace:
        asyncio.get_running_loop().call_later(cut.grace, answer)
    else:
        answer()
