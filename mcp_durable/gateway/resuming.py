"""What a stdio connection needs to go on with another worker: which of its messages to keep, and for how long.

A request is kept until it is answered, and then the next worker takes it up as if it had just come. So that this sends
nothing twice, a request notes its call before that call can be sent. What has shaped the session is kept for good.
"""

from collections.abc import Iterator
from typing import Any

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.wire import messages
from mcp_durable.wire.messages import INTERNAL_ERROR, RequestId, RpcError
from mcp_durable.wire.transcript import Line, Seat, State, Transcript

_MOST_DEATHS = 3
_SHAPE_THE_SESSION = ("initialize", "notifications/initialized", "logging/setLevel")


class OpenLine:
    """A client's line, from its arrival until it is finished with."""

    def __init__(self, transcript: Transcript, line: Line, message: Any) -> None:
        self.line = line
        self.method = object_at(message).get("method")
        self.cancels: list[OpenLine] = []
        """Of its requests. Without them, the next worker would send what was cancelled."""
        self._transcript = transcript
        self._params = object_at(message, "params")

    def earlier_seat(self, request_id: RequestId) -> Seat | None:
        return self.line.seats.get(ascii(request_id))

    def note_seat(self, request_id: RequestId, seat: Seat) -> None:
        self._transcript.seat(self.line, ascii(request_id), seat)

    def take_effect(self) -> None:
        """It is a notification, or a request that has succeeded."""
        if self.method in _SHAPE_THE_SESSION:
            self._transcript.keep(str(self.method), self.line.data)
        elif self.method in ("resources/subscribe", "resources/unsubscribe"):
            kept = self.line.data if self.method == "resources/subscribe" else None
            self._transcript.keep(ascii(self._params.get("uri")), kept)

    def finish(self) -> None:
        for each in (self, *self.cancels):
            self._transcript.finish(each.line)


class Unheard:
    """The outlet of a request that is made again only for its effect."""

    def emit(self, message: JsonObject) -> bool:
        return False

    async def finish(self, response: Any, status: int | None = None) -> bool:
        return True


def session_of(state: State) -> Iterator[JsonObject]:
    """The messages that make a new connection what the old one was. Their ids are none that a client has open."""
    for number, kept in enumerate(list(state.session.values())):
        message = jsontext.loads(kept.removeprefix(b"\xef\xbb\xbf"))
        yield {**message, "id": f"mcp-durable/resumed/{number}"} if "id" in message else message


def withdrawals(state: State) -> list[JsonObject]:
    """Nobody waits for the replies to an earlier worker's questions. What still matters is asked again."""
    withdrawn = ({"requestId": question, "reason": "withdrawn"} for question in sorted(state.questions))
    return [messages.notification("notifications/cancelled", params) for params in withdrawn]


def refuse_if_deadly(line: Line) -> None:
    """A message that kills each worker which takes it would cost all the other connections theirs."""
    if line.deaths >= _MOST_DEATHS:
        raise RpcError(
            INTERNAL_ERROR,
            f"The proxy's worker ended {line.deaths} times before this request was answered. It may have been sent, "
            "and was not sent twice. A tool call can be made again: if it was sent, you are told what became of it.",
        )
