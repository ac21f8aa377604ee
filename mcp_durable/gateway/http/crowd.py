"""All of one listener's sockets, and which of them must go.

A socket that is being answered is never closed here. Any other is waiting for its client: to begin a request, or to
finish one. It has a deadline for that, and the one that has waited longest makes way when descriptors or memory run
short. So clients that say nothing keep nobody out, and leave the journal and the upstreams their descriptors.
"""

import asyncio
import time
from collections import OrderedDict
from typing import Protocol

from msgspec import Struct

from mcp_durable.core.shares import Shares

_MOST_HELD = 64 * 2**20
_BETWEEN_SWEEPS = 2.0


class Member(Protocol):
    def dismiss(self) -> None:
        """Close it at once."""


class _Wait(Struct):
    deadline: float
    held: int = 0
    """The bytes of an unfinished request."""


class Crowd:
    def __init__(self, most: int) -> None:
        self.most = most
        self.responses = Shares(most)
        """The sockets that are being answered, by their callers."""
        self._members: set[Member] = set()
        self._waiting: OrderedDict[Member, _Wait] = OrderedDict()  # the longest first
        self._held = 0
        self._sweep_timer: asyncio.TimerHandle | None = None

    def admit(self, member: Member) -> bool:
        """False when every socket is being answered."""
        if len(self._members) >= self.most:
            if not self._waiting:
                return False
            self._dismiss(next(iter(self._waiting)))
        self._members.add(member)
        return True

    def remove(self, member: Member) -> None:
        self.stop_waiting(member)
        self._members.discard(member)

    def wait_for(self, member: Member, seconds: float) -> None:
        """Its wait begins anew."""
        self.stop_waiting(member)
        if member in self._members:
            self._waiting[member] = _Wait(time.monotonic() + seconds)
            if self._sweep_timer is None:
                self._sweep_later()

    def stop_waiting(self, member: Member) -> None:
        if wait := self._waiting.pop(member, None):
            self._held -= wait.held

    def holds(self, member: Member, size: int) -> None:
        if wait := self._waiting.get(member):
            self._held += size - wait.held
            wait.held = size
        while self._held > _MOST_HELD:
            self._dismiss(next(iter(self._waiting)))

    def _dismiss(self, member: Member) -> None:
        self.remove(member)
        member.dismiss()

    def _sweep_later(self) -> None:
        self._sweep_timer = asyncio.get_running_loop().call_later(_BETWEEN_SWEEPS, self._sweep)

    def _sweep(self) -> None:
        now, self._sweep_timer = time.monotonic(), None
        for member in [member for member, wait in self._waiting.items() if wait.deadline < now]:
            self._dismiss(member)
        if self._waiting:
            self._sweep_later()
