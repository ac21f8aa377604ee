"""The names that a call carries: its run, and a tool-call id that is made from its position.

A position must be the same when a step is done again, and must differ for any two calls in one history. Finding one
in a framework's checkpoint is left to that framework's module.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mcp_durable.core import meta

_LONGEST_NAME = 255


@dataclass(frozen=True)
class Run:
    """A run's name, and the attempt if it began again from its start. Raises `ValueError` for a bad one."""

    name: str
    attempt: str | None = None

    def __post_init__(self) -> None:
        _check("run", self.name)
        if self.attempt is not None:
            _check("attempt", self.attempt)

    def meta(self, *position: object) -> dict[str, str]:
        """The `_meta` of the call at this position."""
        names = {meta.RUN: self.name, meta.TOOL_CALL_ID: digest(position)}
        if self.attempt is not None:
            names[meta.ATTEMPT] = self.attempt
        return names


def _check(what: str, name: object) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise ValueError(
            f"The {what} must be a string of 1 to {_LONGEST_NAME} printable characters, and is {name!r:.80}. "
            "Nothing was sent."
        )


def digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def place_in_turn(calls: Sequence[tuple[str, Any]], index: int) -> tuple[str, int]:
    """Where `calls[index]` stands among the tools and arguments that a model asked for together.

    A model that is asked again may list them in another order, or add a read. So the place is the call's tool, and
    its rank by arguments among that tool's calls. Equal calls keep their order.
    """
    tool = calls[index][0]
    ranked = sorted((digest(arguments), at) for at, (name, arguments) in enumerate(calls) if name == tool)
    return tool, [at for _, at in ranked].index(index)
