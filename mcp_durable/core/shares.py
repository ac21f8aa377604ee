"""Sharing something scarce among callers, so that none takes all of it and none loses what it holds to another.

A principal may hold three quarters of what the other principals leave. The same goes inside its tree of envelopes, for
each delegate beside its parent and siblings. So whoever comes later finds room.
"""

from collections import Counter

from mcp_durable.core.envelopes import Chain


class Shares:
    def __init__(self, most: int) -> None:
        self.most = most
        self._total = 0
        self._held: Counter[str] = Counter()
        """By an envelope's id, for its whole subtree, and by its path, for itself alone."""

    def held(self, chain: Chain) -> int:
        return self._held[chain[-1].path]

    def room(self, chain: Chain) -> int:
        """How much more this caller may take. It is below zero once others have taken more."""
        room = self.most - self._total
        for holder in _holders(chain):
            room -= max(room + self._held[holder], 0) // 4
        return room

    def take(self, chain: Chain, amount: int = 1) -> None:
        self._total += amount
        for holder in _holders(chain):
            self._held[holder] += amount
            if not self._held[holder]:
                del self._held[holder]

    def give_back(self, chain: Chain, amount: int = 1) -> None:
        self.take(chain, -amount)


def _holders(chain: Chain) -> list[str]:
    return [*(each.id for each in chain), chain[-1].path]
