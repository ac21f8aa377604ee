"""What the journal keeps of an HTTP session from before 2026, so that any replica can serve it.

A replica that serves one of its requests holds a **copy** of the session in memory. What its client has set is stored,
and each copy follows that. What concerns a request or a question in another copy is sent there as a **letter**.
"""

from typing import Any, Literal

from msgspec.structs import replace

from mcp_durable.core.calls import Stored
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.units import DAY

LIFE = DAY
"""How long a session may go unused."""
MOST_SESSIONS = 16_000
URGENT_FOR = 2.0
"""How long a session's requests wait for a replica to read what their client said before them."""

_MOST_CANCELS = 64
_QUESTIONS_OF_A_COPY = 1_000_000
_COPY_NUMBERS = 2000  # so that a question's id fits in 32 bits


class Handshake(Stored, frozen=True):
    """Enough to introduce the client again."""

    params: JsonObject
    agent: str
    """Its `User-Agent`."""
    revision: str
    """As it was agreed."""
    client: str


class Cancel(Stored, frozen=True):
    request_id: str | int
    reason: str | None
    at: float
    """When it arrived, on the journal's clock."""


class SessionState(Stored, frozen=True):
    listener: str
    """The worker that has, or last had, the session's own stream."""
    copies: int = 1
    """How many have been made."""
    log_level: str | None = None
    reported_limit: float | None = None
    subscription_changes: int = 0
    cancels: list[Cancel] = []
    """The latest. A client comes back for a cancelled request's stream, and would throw its answer away."""

    def with_cancel(self, cancel: Cancel) -> "SessionState":
        return replace(self, cancels=[*self.cancels, cancel][-_MOST_CANCELS:])


LetterKind = Literal["changed", "ended", "cancelled", "notified", "replied", "resumed", "emitted"]


class Letter(Stored, frozen=True):
    kind: LetterKind
    body: Any = None

    @property
    def is_urgent(self) -> bool:
        """It bears on what the client's next request means."""
        return self.kind in ("cancelled", "notified")


def number_of_copy(copies_before: int) -> int:
    return copies_before % _COPY_NUMBERS


def questions_before(copy_number: int) -> int:
    """Each copy numbers its questions in a range of its own, so a reply shows which copy it is for."""
    return copy_number * _QUESTIONS_OF_A_COPY


def copy_that_asked(question_id: object) -> int | None:
    return question_id // _QUESTIONS_OF_A_COPY if type(question_id) is int else None
