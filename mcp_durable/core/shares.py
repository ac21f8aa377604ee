"""Sharing something scarce among callers, so that none takes all of it and none loses what it holds to another.

A principal may hold three quarters of what the other principals leave. The same goes inside its tree of envelopes, for
each delegate beside its parent and siblings. So whoever comes later finds room.
"""

from mcp_durable.core.envelopes import Chain


class Shares:
    def __init__(self, most: int) -> None:
        self.most = most
        self._total = 0
        self._held: dict[str, int] = {}
        """By an envelope's id, for its whole subtree, and by its path, for itself alone."""

    def held(self, chain: Chain) -> int:
        return self._held.get(chain[-1].path, 0)

    def room(self, chain: Chain) -> int:
        """How much more this caller may take. It is below zero once others have taken more."""
        room = self.most - self._total
        for holder in _holders(chain):
            room -= max(room + self._held.get(holder, 0), 0) // 4
        return room

    def take(self, chain: Chain, amount: int = 1) -> None:
        self._total += amount
        for holder in _holders(chain):
            if held := self._held.pop(holder, 0) + amount:
                self._held[holder] = held

    def give_back(self, chain: Chain, amount: int = 1) -> None:
        self.take(chain, -amount)


def _holders(chain: Chain) -> list[str]:
    if len(chain) == 1:  # as for most calls
        return [chain[0].id, chain[0].path]
    return [*(each.id for each in chain), chain[-1].path]
