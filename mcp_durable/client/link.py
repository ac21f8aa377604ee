"""What the client needs from a way to the proxy. Requests are stateless, so a new connection needs no handshake."""

from collections.abc import Callable
from typing import Protocol

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.wire.messages import Limits

LIMITS = Limits(size=2**40)
"""The proxy has already held each answer to its own limit."""

Hear = Callable[[JsonObject], None]


class Dropped(Exception):
    """No response will come, and another try may get one."""

    def __init__(self, message: str, *, maybe_taken: bool) -> None:
        super().__init__(message)
        self.maybe_taken = maybe_taken


class Refused(Exception):
    """The request was not taken, and trying again would not help."""


class ProxyLink(Protocol):
    async def exchange(self, request: JsonObject, hear: Hear) -> JsonObject:
        """The response. `hear` gets the params of its progress notifications. Cancelling leaves the call running."""
        ...

    async def close(self) -> None: ...
