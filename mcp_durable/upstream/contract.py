"""What the layers above may rely on from an upstream, and what they give it in return.

A request ends in one of three ways: with the upstream's own answer, `NotTaken` or `AnswerLost`. `NotTaken` needs
proof, since the caller may send the request again. Whatever is in doubt is `AnswerLost`.

An error's `message` may be stored and shown to anyone. So a server's own words are kept out of that, in its `quote`.
"""

import asyncio
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, Self

from mcp_durable.core import jsontext
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.ownership import is_delegate, may_see
from mcp_durable.wire import revisions

_ASKABLE = frozenset(revisions.QUESTIONS.values())


@dataclass(frozen=True)
class Quote:
    """A server's own words about a failure, such as the end of its stderr. They may hold any caller's data."""

    sentence: str = ""
    whose: str | None = None
    """The common ancestor of all whose data they may hold. `None` if it has been sent nothing for any caller."""
    of_request: bool = False
    """They are its reply to one request, and so hold nothing of any other."""
    log: str = ""
    """The file that has more of them."""

    def for_viewer(self, path: str) -> str:
        """Even a server that has just started may speak of its credentials, or of what an earlier one stored."""
        entitled = not is_delegate(path) if self.whose is None else may_see(path, self.whose)
        return self.sentence if entitled else ""


@dataclass(frozen=True)
class Contact:
    """What came of the latest try to reach a remote server."""

    at: float
    problem: str | None = None


class UpstreamError(DurableError):
    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message, code=code)
        self.cause = message
        self.quote = Quote()

    def quoting(self, quote: Quote) -> Self:
        self.quote = quote
        if quote.log:
            self.message = f"{self.cause} Its log is {quote.log}."
            self.args = (self.message,)
        return self

    @property
    def for_operator(self) -> str:
        """With the server's words, unless they may be about a call."""
        quote = self.quote
        if quote.whose is not None or not quote.sentence:
            return self.message
        more = f" (more in {quote.log})" if quote.log else ""
        return f"{self.cause} {quote.sentence}{more}"


class NotTaken(UpstreamError):
    """The upstream is certain not to have taken the request."""

    code = "upstream_unavailable"


class LoginRequired(NotTaken):
    code = "reauth_required"


class TokenRenewed(NotTaken):
    """The upstream refused an access token, and a new one is at hand: the request can be made again now."""


class RefusedByStatus(NotTaken):
    """An HTTP status turned the request away."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Declined(NotTaken):
    """The upstream answered a handshake, and will not speak that era."""

    def __init__(self, message: str, error: JsonObject | None = None) -> None:
        super().__init__(message)
        self.error = error
        """Its own JSON-RPC error, if it gave one."""


class AnswerLost(UpstreamError):
    """The request may have been taken, and no answer that the upstream wrote will come."""

    code = "answer_lost"

    def __init__(self, message: str, *, stopped: bool = False) -> None:
        super().__init__(message)
        self.stopped = stopped
        """Whatever took the request is known to be gone, on the evidence of `platform.processes`."""


class AnswerUnusable(AnswerLost):
    """The upstream answered, with something malformed or past a limit. It would only do so again."""


@dataclass
class ClientIdentity:
    """The client on whose behalf an upstream is spoken to. Treated as immutable."""

    revision: str = revisions.LEGACY[0]
    capabilities: JsonObject = field(default_factory=dict)
    name: str = ""
    introduction: JsonObject | None = None
    """For a wrapped server: what the client said of itself, as params of `initialize`. Others are told our name."""
    connection: str = ""
    """Its connection's id, if it declares roots. Those may differ from any other connection's."""
    roots: JsonObject | None = None
    """Its result of `roots/list`, if a request or a checkpoint brings one."""
    restored: bool = False
    """It comes from a call's checkpoint, so the client may be gone."""
    modern: bool = field(init=False)

    def __post_init__(self) -> None:
        self.modern = self.revision == revisions.MODERN

    @property
    def askable(self) -> frozenset[str]:
        """Which of roots, sampling and elicitation it declares."""
        return _ASKABLE.intersection(self.capabilities)

    @property
    def records_roots(self) -> bool:
        """False if it has none, and for the checkpoints of journal formats 1 and 2, which kept none."""
        return bool(self.connection) or (self.modern and "roots" in self.capabilities)

    @property
    def legacy_capabilities(self) -> JsonObject:
        """A task that a server starts on its client is relayed only between a wrapped one and a legacy client."""
        if self.introduction is not None and not self.modern:
            return self.capabilities
        declared = {key: value for key, value in self.capabilities.items() if key != "tasks"}
        if revisions.TASKS_EXTENSION in object_at(declared, "extensions"):
            others = {k: v for k, v in declared.pop("extensions").items() if k != revisions.TASKS_EXTENSION}
            if others:
                declared["extensions"] = others
        return declared

    @cached_property
    def lasting_introduction(self) -> JsonObject | None:
        """Less what is new at each handshake, such as its trace context."""
        if self.introduction is None:
            return None
        return {key: self.introduction[key] for key in ("protocolVersion", "clientInfo") if key in self.introduction}

    @cached_property
    def kind(self) -> bytes:
        """Equal for clients that a legacy server could not tell apart in its handshake."""
        return jsontext.canonical([self.legacy_capabilities, self.lasting_introduction])


@dataclass(frozen=True)
class Peer:
    """What an upstream said of itself in its handshake."""

    revision: str
    capabilities: JsonObject
    info: JsonObject
    instructions: str | None
    said: JsonObject = field(default_factory=dict)
    """The whole result."""

    @cached_property
    def modern(self) -> bool:
        return self.revision == revisions.MODERN


class Listener(Protocol):
    """Hears what an upstream says besides its answers."""

    def notified(self, method: str, params: JsonObject) -> None: ...

    async def asked(self, method: str, params: JsonObject) -> JsonObject:
        """Answer a legacy upstream's request with `{"result": …}` or `{"error": …}`.

        It is cancelled when the upstream withdraws the question or the connection ends.
        """
        ...


class ServerListener(Listener, Protocol):
    """Hears what belongs to no request. What it is given directly, no caller has caused."""

    def within(self, whose: str | None) -> Listener:
        """For a message that anyone in this envelope's subtree may have caused."""
        ...

    async def lives(self, owner: str) -> bool:
        """Whether this envelope's token is still good."""
        ...

    def forget(self) -> None:
        """The pool has let go of this upstream for good."""
        ...

    def changed(self) -> None:
        """It was started or stopped, has come up, or has gone down."""
        ...


class Exchange(Protocol):
    """One request on its way."""

    @property
    def answer(self) -> asyncio.Future[JsonObject]:
        """`{"result": …}` or `{"error": …}` as the upstream wrote it, or `NotTaken`, or `AnswerLost`."""
        ...

    def cancel(self, reason: str) -> None:
        """Tell the upstream in its own way. Where that leaves a channel open, a late answer still arrives."""
        ...

    def close(self) -> None:
        """Stop listening and free what the request holds. Safe to call twice, and after the answer."""
        ...
