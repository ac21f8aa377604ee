"""The writes whose requests timed out, until their caller's next answer has mentioned them.

After a timeout a model holds neither a call's id nor its answer, and takes the write for failed. This is kept in
memory alone. Losing it costs a hint and no promise, since a retry is known by its arguments.
"""

from collections import OrderedDict, deque
from collections.abc import Hashable

_MOST_CALLERS = 1024
_MOST_FOR_ONE = 8


class Uncollected:
    """A caller is whatever tells one model's requests from another's."""

    def __init__(self) -> None:
        self._by_caller: OrderedDict[Hashable, deque[str]] = OrderedDict()

    def has(self, caller: Hashable) -> bool:
        return caller in self._by_caller

    def add(self, caller: Hashable, call_id: str) -> None:
        self._by_caller.setdefault(caller, deque(maxlen=_MOST_FOR_ONE)).append(call_id)
        if len(self._by_caller) > _MOST_CALLERS:
            self._by_caller.popitem(last=False)

    def take(self, caller: Hashable) -> list[str]:
        return list(dict.fromkeys(self._by_caller.pop(caller, ())))
