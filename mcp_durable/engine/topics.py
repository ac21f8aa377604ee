"""What a read depends on that may still be queued for the journal, where a glance would miss it.

A write names its topic. A read goes ahead of the queue only while nothing is queued on any of its own.
"""

from collections.abc import Hashable

from mcp_durable.core.calls import Call

TAKEN_BACK = "an answer is taken back"
"""Only its call's id is known, so any read may be its retry."""


def admissions(connection: str | None) -> Hashable:
    """A connection's calls keep their order."""
    return connection


def releases(worker_id: str, call: Call) -> Hashable:
    """So do the calls that waited for their server to start."""
    return worker_id, call.server


def departures(call: Call) -> Hashable:
    """Once its caller has left without the answer, a twin is its retry."""
    return call.twin


def step(call: Call) -> Hashable:
    """A twin with the same tool-call id is its retry anyway."""
    return call.tool_call_id and (call.twin, call.tool_call_id)


def of_read(call: Call, worker_id: str, connection: str | None) -> tuple[Hashable, ...]:
    return admissions(connection), releases(worker_id, call), departures(call), step(call), TAKEN_BACK
