"""Keys that some server takes for one another, such as `amount` and `Amount`.

We read a key exactly, and many servers do not: given both of those, one in Go keeps the later. So what we judge is what
the server reads only if no other spelling of a key that we read is there.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mcp_durable.core import jsontext
from mcp_durable.core.plain import printable

Steps = Sequence[str | int]

_SURROGATE = re.compile("[\ud800-\udfff]")
_DOT_ABOVE = "\u0307"
_LONGEST_SHOWN = 100


def fold(key: str) -> str:
    """Equal for two keys that any of these readers takes for one.

    Go ignores case by Unicode's simple folding, so the Kelvin sign is a `k` and the long s an `s`, and it reads a lone
    surrogate as U+FFFD. Its json/v2 can also ignore `_` and `-`, and Protobuf takes `maxCost` for `max_cost`. .NET and
    Java go through upper case, and Java takes the Turkish letters for `i`. A reader in C stops at a NUL.
    """
    key = key.partition("\0")[0].replace("_", "").replace("-", "")
    if key.isascii():
        return key.lower()
    return _SURROGATE.sub("\ufffd", key).lower().upper().casefold().replace(_DOT_ABOVE, "")


class Clash(NamedTuple):
    given: str
    read: str
    """The key that we read, and that a server may take `given` for."""

    def __str__(self) -> str:
        given, read = (printable(jsontext.dumps(key[:_LONGEST_SHOWN])) for key in self)
        return f"a server may take the key {given} for {read}"


@dataclass
class ReadKeys:
    """The keys that are read in one value, and in the values under those."""

    _spellings: dict[str, list[str]] = field(default_factory=dict)
    """By their folded form."""
    _below: dict[str | int, "ReadKeys"] = field(default_factory=dict)

    @classmethod
    def along(cls, paths: Iterable[Steps]) -> "ReadKeys":
        top = cls()
        for path in paths:
            keys = top
            for step in path:
                keys = keys._descend(step)
        return top

    def _descend(self, step: str | int) -> "ReadKeys":
        if step not in self._below:
            self._below[step] = ReadKeys()
            if isinstance(step, str):
                self._spellings.setdefault(fold(step), []).append(step)
        return self._below[step]

    def clash(self, value: Any) -> Clash | None:
        """Each key of the value is looked at once at most, however many paths there are."""
        if isinstance(value, dict) and self._spellings:
            for given in value:
                for read in self._spellings.get(fold(given), ()):
                    if read != given:
                        return Clash(given, read)
        for step, below in self._below.items():
            if below._below and has(value, step) and (found := below.clash(value[step])):
                return found
        return None


def has(value: Any, step: str | int) -> bool:
    if isinstance(step, int):
        return isinstance(value, list) and step < len(value)
    return isinstance(value, dict) and step in value


def paths_in(value: Any, above: Steps) -> Iterator[Steps]:
    """To this value, and to everything in it."""
    yield above
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths_in(item, (*above, step))


def clash_anywhere(value: Any, stands_for: Mapping[str, str]) -> Clash | None:
    """Two keys of one object that fold together, at any depth, once each is replaced by what it `stands_for`."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            first_by_fold: dict[str, str] = {}
            for key in value:
                if (first := first_by_fold.setdefault(fold(stands_for.get(key, key)), key)) != key:
                    return Clash(key, first)
            pending += value.values()
    return None
