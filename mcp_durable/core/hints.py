"""What a tool says of itself in its annotations, and the rules' patterns that go by that, such as `*/*[destructive]`.

A hint that a tool leaves out has the protocol's default. So one that says nothing is destructive.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from mcp_durable.core import patterns
from mcp_durable.core.jsontext import JsonObject

Hints = tuple[str, ...]
"""The names of those that hold."""

NAMES = ("read_only", "destructive", "idempotent", "open_world")
UNSAID: Hints = ("destructive", "open_world")

_BRACKETS = re.compile(r"(.*)\[([^\[\]0-9*?]*)\]\s*", re.DOTALL)


def of(annotations: JsonObject) -> Hints:
    read_only = annotations.get("readOnlyHint") is True
    holds = {
        "read_only": read_only,
        "destructive": not read_only and annotations.get("destructiveHint") is not False,
        "idempotent": read_only or annotations.get("idempotentHint") is True,
        "open_world": annotations.get("openWorldHint") is not False,
    }
    return tuple(name for name in NAMES if holds[name])


class Selector(NamedTuple):
    """The key of a rule."""

    names: str
    """A pattern over `server/tool`."""
    tests: tuple[str, ...]
    """Each is a hint's name, or that after `not`."""

    @property
    def mistakes(self) -> list[str]:
        return [test for test in self.tests if test.removeprefix("not ") not in NAMES]

    def matches(self, label: str, hints: Hints) -> bool:
        """A test that names no hint rules out no tool, since it may be meant for any."""
        failed = (test for test in self.tests if (test.removeprefix("not ") in hints) == test.startswith("not "))
        return patterns.matches(self.names, label) and all(test in self.mistakes for test in failed)


@lru_cache(maxsize=1024)
def selector(pattern: str) -> Selector:
    if (found := _BRACKETS.fullmatch(pattern)) is None:
        return Selector(pattern, ())
    tests = (" ".join(each.split()) for each in found[2].split(","))
    return Selector(found[1].rstrip() or "*", tuple(filter(None, tests)))
