"""Which clients may share one process or session of a server.

A legacy server shapes its tools and questions by its handshake, and may confine itself to its client's roots. So it is
shared only by clients that it could not tell apart. A modern one is told all that with each request, and serves anyone.

`siblings` are always the upstreams of one entry for one principal, oldest first. Starting them is left to the pool.
"""

from collections import Counter
from collections.abc import Sequence

from mcp_durable.upstream.contract import ClientIdentity
from mcp_durable.upstream.server import Upstream


def choose(siblings: Sequence[Upstream], client: ClientIdentity) -> Upstream | None:
    """A client stays with the upstream that it first got, whose memory it may depend on."""
    for upstream in reversed(siblings):
        if _is_own(upstream, client):
            return upstream
    for upstream in siblings:
        if _serves_anyone(upstream, client):
            return upstream
    if client.restored:
        alike = [each for each in siblings if _can_stand_in(each, client)]
        return min(alike, key=lambda each: each.client.kind != client.kind, default=None)
    return next((each for each in siblings if _is_vacant(each, client)), None)


def serves(upstream: Upstream, client: ClientIdentity) -> bool:
    """For one that `choose` has given to somebody."""
    return _is_own(upstream, client) or _serves_anyone(upstream, client)


def seat(upstream: Upstream, client: ClientIdentity) -> None:
    if client.connection and not client.restored and not _serves_anyone(upstream, client):
        upstream.client_connection, upstream.orphaned = client.connection, False
        upstream.roots.has_client = True


def outdated(siblings: Sequence[Upstream], client: ClientIdentity) -> list[Upstream]:
    """Those that a client has no more use for, when none of them serves it: they have its earlier roots, or none."""
    if client.restored or not client.connection:
        return []
    return [each for each in siblings if each.client_connection == client.connection and _is_alike(each, client)]


def least_missed(idle: Sequence[Upstream], running: Sequence[Upstream]) -> list[Upstream]:
    """The order in which they make way. One principal's many clients must not cost another its only process."""
    held = Counter((each.principal, each.entry.name) for each in running)
    return sorted(idle, key=lambda each: (-held[each.principal, each.entry.name], each.subscribed, each.last_used))


def _is_alike(upstream: Upstream, client: ClientIdentity) -> bool:
    return upstream.client.kind == client.kind


def _is_own(upstream: Upstream, client: ClientIdentity) -> bool:
    if upstream.client_connection != client.connection or not _is_alike(upstream, client):
        return False
    if not client.modern or "roots" not in client.capabilities:
        return True
    # A modern client cannot say that its roots have changed, so other roots mean another process.
    roots = upstream.roots
    if roots.given is None and not roots.asked:
        return True
    return roots.given == client.roots or (client.roots is None and bool(client.connection))


def _serves_anyone(upstream: Upstream, client: ClientIdentity) -> bool:
    """A wrapped server is left to speak its own legacy client's revision, if it can."""
    is_modern = upstream.entry.era == "modern" or (upstream.peer is not None and upstream.peer.modern)
    return is_modern and (client.modern or client.introduction is None)


def _is_vacant(upstream: Upstream, client: ClientIdentity) -> bool:
    """Its connection has ended, and it never learnt that one's roots."""
    return upstream.orphaned and bool(client.connection) and _is_alike(upstream, client) and not upstream.roots.asked


def _can_stand_in(upstream: Upstream, client: ClientIdentity) -> bool:
    """For a call whose own upstream is gone. Many servers hold a lock or a port, so a second is the last resort."""
    if upstream.client.askable != client.askable:
        return False
    if client.roots is not None:
        return upstream.roots.given == client.roots
    return not upstream.roots.asked or not client.records_roots
