"""Whose turn it is, among the calls under an envelope or a role that sets `max_outstanding`.

The answer depends only on the open calls and the limits, so every process gives the same one.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mcp_durable.core.states import PauseReason, Phase


class Contender(NamedTuple):
    id: str
    envelope_path: str
    phase: str
    pause_reason: str | None
    role: str = ""
    """The name among the limits of the role that pays for it."""


_IN_LINE = (None, PauseReason.BACKPRESSURE, PauseReason.UPSTREAM_UNAVAILABLE)


def with_room(contenders: Sequence[Contender], limits: Mapping[str, int], delegated_by: Mapping[str, str]) -> set[str]:
    """The queued calls that `max_outstanding` lets go, taken oldest first.

    A call that has delegated lends its room to one call beneath it, since it waits for those and they must not
    wait for it. `delegated_by` has that call's id for each such envelope.
    """
    taken: Counter[str] = Counter()
    allowed = set()
    unlent: dict[str | None, set[str]] = {}
    under_way = [each for each in contenders if each.phase != Phase.QUEUED]
    in_line = [each for each in contenders if each.phase == Phase.QUEUED and each.pause_reason in _IN_LINE]
    for each in (*under_way, *in_line):
        chain = each.envelope_path.split("/")
        lender = next((delegated_by[name] for name in reversed(chain) if delegated_by.get(name) in unlent), None)
        limited = limits.keys() & {*chain, each.role}
        needed = limited - unlent.get(lender, set())
        if each.phase != Phase.QUEUED or all(taken[name] < limits[name] for name in needed):
            taken.update(needed)
            unlent.pop(lender, None)
            unlent[each.id] = limited
            allowed.add(each.id)
    return allowed
