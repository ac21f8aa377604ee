"""What an event's id says of the request that its stream answers, so that a replica which never had it can go on.

A trail comes back from the client, and proves nothing. The call that it names is looked up with that caller's rights.
"""

import base64
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.gateway.request import Place, Request
from mcp_durable.wire import messages

OWN_STREAM = "s"
"""In place of a trail, on a session's own stream."""

_LONGEST = 600


class Trail(Struct, array_like=True):
    connection: str
    """The end of its session's connection id."""
    request_id: str | int
    arrived_at: Annotated[int, Meta(ge=0, le=2**53)]
    """In milliseconds."""
    name: str
    """Of the tool, as its client knows it."""
    place: Place | None

    def request(self, place: Place) -> JsonObject:
        """What stands in for the one that was lost."""
        if place.role == "task":
            return messages.request(self.request_id, "tasks/result", {"taskId": place.call_id})
        return messages.request(self.request_id, "tools/call", {"name": self.name})


def mark_of(connection_id: str | None) -> str:
    return (connection_id or "")[-8:]


def trail_of(request: Request) -> str:
    """Empty if it would make every event long."""
    name = request.params.get("name") if request.place else None
    mark, arrived_at = mark_of(request.connection.id), int(request.arrived_at * 1000)
    trail = Trail(mark, request.id, arrived_at, name if isinstance(name, str) else "", request.place)
    text = base64.urlsafe_b64encode(jsontext.encode(trail)).decode().rstrip("=")
    return text if len(text) <= _LONGEST else ""


def read_trail(text: str) -> Trail | None:
    try:
        return msgspec.convert(jsontext.loads(base64.urlsafe_b64decode(text[:_LONGEST] + "==")), Trail)
    except (ValueError, msgspec.MsgspecError):
        return None
