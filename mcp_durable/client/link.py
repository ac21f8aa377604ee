"""What the client needs from a way to the proxy. Requests are stateless, so a new connection needs no handshake."""

from collections.abc import Callable
from typing import Protocol

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.wire.messages import Limits

LIMITS = Limits(size=2**40)
"""The proxy has already held each answer to its own limit."""

OnProgress = Callable[[JsonObject], None]


class LinkError(Exception):
    """No response will come."""

    def __init__(self, message: str, *, maybe_taken: bool = False) -> None:
        super().__init__(message)
        self.maybe_taken = maybe_taken


class Dropped(LinkError):
    """Another try may get one."""


class Refused(LinkError):
    """Trying again would not help."""


class ProxyLink(Protocol):
    async def exchange(self, request: JsonObject, on_progress: OnProgress) -> JsonObject:
        """The response. `on_progress` gets each notification's params. Cancelling leaves the call running."""
        ...

    async def close(self) -> None: ...
