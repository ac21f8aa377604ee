"""What is known of a client: how long it waits, how it says that it gave up, and what its model is shown.

`catalog/clients` fills in a profile for each known client. Every default here is the safe guess, since a client that
nobody knows gets them all.
"""

import math
import re
from collections.abc import Iterable

from msgspec import Struct

from mcp_durable.core.calls import Call

NEVER = math.inf
"""The limit of a client that is known to wait for as long as it takes."""
SHORTEST_LEARNT = 19.5
"""A shorter timeout is more likely one call's than the client's. We start the clock a moment after the client does."""


class Profile(Struct, frozen=True, kw_only=True):
    title: str = "Any other"
    names: tuple[str, ...] = ()
    """Words in its `clientInfo.name`, in lower case and joined by hyphens."""
    limit: float | None = None
    """How many seconds it waits for a call by default, where that is known."""
    timeout_reason: str | None = None
    """A pattern for the reason in the cancel that it sends at every timeout. `None`: it may say nothing."""
    stop_reason: str | None = None
    """The same for a person's Stop. An empty pattern is a cancel with no reason."""
    progress_extends_limit: bool = False
    ends_servers_by_sigint: bool = False
    shows_only_structured: bool = False
    """Where a result has `structuredContent`, its model is shown none of its text."""
    shows_links: bool = False
    """Even then, its model is shown the name of a `resource_link`."""
    server_grace: float = 0
    """How long it gives a server before each signal, where that is more than the SDKs' 2 s."""
    tasks_only_on_request: bool = False
    """It does not make a task of a call just because the tool allows one."""

    @property
    def reports_leaving(self) -> bool:
        """It never gives up on a request in silence."""
        reports_timeouts = self.timeout_reason is not None or self.limit == NEVER
        return reports_timeouts and self.stop_reason is not None


UNKNOWN = Profile()


def find(profiles: Iterable[Profile], client_name: str) -> Profile:
    """The first that has a name among the words of this one."""
    words = f"-{re.sub(r'[^a-z0-9]+', '-', client_name.lower())}-"
    return next((each for each in profiles if any(f"-{name}-" in words for name in each.names)), UNKNOWN)


class ClientFacts(Struct, frozen=True):
    """The client of one connection."""

    profile: Profile = UNKNOWN
    declared_limit: float | None = None
    """From `--client-timeout`."""
    reported_limit: float | None = None
    """How long it had waited at the latest timeout that it reported on this connection."""

    def limit(self, call: Call | None = None) -> float | None:
        """How long it waits for an answer about this call. `None` if nobody knows."""
        if self.declared_limit is not None:
            return self.declared_limit
        if call and call.timed_out_after and call.timed_out_after >= SHORTEST_LEARNT:
            return call.timed_out_after
        return self.reported_limit or self.profile.limit
