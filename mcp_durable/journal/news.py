"""Whom a write concerns, and how a worker hears of the writes of other processes.

News says only that there is something to look at. What that is, the journal says.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from mcp_durable.core.calls import Call
from mcp_durable.core.events import EnvelopeEvent, EnvelopeIssued, Event


@dataclass(slots=True, eq=False)
class Concern:
    """A transaction fills this in as it goes. The ids are those of the rows in `workers`."""

    tied: set[str] = field(default_factory=set)
    """Those that own a call which it changed or have a request waiting for one, before or after."""
    asked: set[str] = field(default_factory=set)
    """Those that it pinged, or asked to stop."""
    everyone: bool = False
    other_events: bool = False
    """It added events that are no call's, which concerns whoever seals them."""
    notices: bool = False
    """It left a call in need of a person, who is to be told."""

    def note_call(self, call: Call) -> None:
        self.tied.update(call.requests.values())
        if call.owner:
            self.tied.add(call.owner)
        elif call.due_at:  # any worker may have to take it, or to end its hold
            self.everyone = True

    def note_event(self, happened: Event) -> None:
        """Any worker may serve an envelope's token. A new envelope has no holder yet, and counters have no event."""
        self.other_events = True
        if isinstance(happened, EnvelopeEvent) and not isinstance(happened, EnvelopeIssued):
            self.everyone = True


class News(Protocol):
    """Both call `heard` on the event loop until their block ends, now and then for nothing. Look once on entering."""

    def listen(self, heard: Callable[[], None]) -> AbstractContextManager[object]:
        """For another process's commits that concern this worker, and for a worker's end."""
        ...

    def follow(self, heard: Callable[[], None]) -> AbstractContextManager[object]:
        """For all commits of other processes. Many that come close together are told of once."""
        ...
