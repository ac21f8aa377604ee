"""What Streamable HTTP and the older SSE transport have in common: credentials, redirects, and a task for each POST.

It turns a status or a network fault into a request's outcome, and leaves what a status proves to `statuses`. No
message here shows a URL's path or query, which may hold a secret.
"""

import asyncio
import logging
import re
from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress

import anyio
import httpx2
from anyio.abc import TaskGroup

from mcp_durable.core import jsontext
from mcp_durable.core.backoff import backoff
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.plain import redacted
from mcp_durable.core.slices import LARGE
from mcp_durable.platform.tasks import Subtasks
from mcp_durable.upstream import statuses
from mcp_durable.upstream.connection import UpstreamConnection
from mcp_durable.upstream.contract import AnswerLost, NotTaken, Quote, RefusedByStatus, TokenRenewed, UpstreamError
from mcp_durable.upstream.http_client import FAULTS, enable_keep_alive
from mcp_durable.upstream.logins.credentials import Credentials
from mcp_durable.upstream.pending import UpstreamRequest
from mcp_durable.wire import redirects
from mcp_durable.wire.events import last_message
from mcp_durable.wire.messages import Limits

logger = logging.getLogger(__name__)

Headers = Mapping[str, str | bytes]

SESSION = "mcp-session-id"

_FROM_A_GATEWAY = (502, 503)
"""What a balancer answers for a server that is gone."""
_TRIES_FOR_A_CANCEL = 3
_NOTIFICATION_TIMEOUT = 30.0
_REPLY_TIMEOUT = 300.0
"""Some servers acknowledge a reply only when they have acted on it."""
_REPLIES_AT_ONCE = 16
_MOST_UNSENT_REPLIES = 2000
_RECEIVED_BYTES = re.compile(r""":? (bytearray\(|b['"]).*""", re.DOTALL)
"""Where a fault goes on to quote what was not HTTP, which may be any part of an answer."""


class WebConnection(UpstreamConnection):
    def __init__(self, tasks: TaskGroup, credentials: Credentials, limits: Limits, client: httpx2.AsyncClient) -> None:
        super().__init__(tasks, credentials.entry, limits)
        self.url = httpx2.URL(self.entry.url)
        self.session_origin = self.url
        """Where the session was given out, which a redirect may make another host."""
        self._credentials = credentials
        self._client = client
        self._request_scopes: dict[int, anyio.CancelScope] = {}
        self._message_tasks = Subtasks(tasks, self.task_failed)
        """Those that post a notification or a response. A close waits a moment for them."""
        self._replying = anyio.Semaphore(_REPLIES_AT_ONCE)
        self._unsent_replies = self._unsent_reply_bytes = 0

    @abstractmethod
    async def post_request(
        self, request: UpstreamRequest, frame: bytes, params: JsonObject, schema: JsonObject | None
    ) -> None:
        """Take one request to the upstream. What this raises becomes the request's outcome."""

    @abstractmethod
    async def post_message(self, message: JsonObject) -> None:
        """Take a notification or a response to the upstream."""

    async def end_session(self) -> None:
        """Tell the upstream that we are going."""

    # One HTTP request

    @asynccontextmanager
    async def fetch(
        self,
        method: str,
        url: httpx2.URL,
        headers: Headers,
        body: bytes | None = None,
        request: UpstreamRequest | None = None,
    ) -> AsyncIterator[httpx2.Response]:
        """It follows the redirects that decline the request. No credential follows one to another origin."""
        token = await self._credentials.token()
        at_home = redirects.within_origin(self.url, url)
        for followed in range(redirects.MOST + 1):
            fields = self._home_headers(headers, token) if at_home else self._foreign_headers(headers, url)
            outgoing = self._build(method, url, fields, body, request)
            if not at_home:
                outgoing.headers.pop("cookie", None)  # the jar tells neither ports nor subdomains apart
            async with aclosing(await self._send(outgoing)) as response:
                status, challenge = response.status_code, response.headers.get("www-authenticate", "")
                needs_login = status == 401 or (status == 403 and "insufficient_scope" in challenge)
                if request is not None and (needs_login or status in redirects.SAME_REQUEST):
                    request.maybe_taken = False
                if needs_login and not at_home:
                    raise self._login_elsewhere(url)
                if needs_login:
                    raise await self._credentials.refused(token, status, challenge)
                target = redirects.target(method, url, response)
                if target is None or followed == redirects.MOST:
                    self._credentials.accepted(token)
                    yield response
                    return
            at_home = at_home and redirects.within_origin(url, target)
            url = target

    async def _send(self, outgoing: httpx2.Request) -> httpx2.Response:
        try:
            response = await self._client.send(outgoing, stream=True)
        except FAULTS as fault:
            self.note_contact(self.fault_error(fault, maybe_taken=False).message)
            raise
        is_away = response.status_code in _FROM_A_GATEWAY
        self.note_contact(self.describe(f"answered HTTP {response.status_code}") if is_away else None)
        return response

    def _home_headers(self, headers: Headers, token: str | None) -> Headers:
        fields = {name.lower(): value for name, value in (*self._credentials.headers.items(), *headers.items())}
        if token is not None:
            fields["authorization"] = f"Bearer {token}"
        return fields

    def _foreign_headers(self, headers: Headers, url: httpx2.URL) -> Headers:
        """Any of the entry's own headers may be a credential, and so is a session to all but who gave it out."""
        own_session = redirects.within_origin(self.session_origin, url)
        return {name.lower(): value for name, value in headers.items() if own_session or name != SESSION}

    def _login_elsewhere(self, url: httpx2.URL) -> NotTaken:
        why = f"redirects to {url.netloc.decode()}, which asks for credentials. None is carried to another host"
        return NotTaken(self.describe(f'{why}: if you trust that one, put its address in "url"'))

    def _build(
        self, method: str, url: httpx2.URL, fields: Headers, body: bytes | None, request: UpstreamRequest | None
    ) -> httpx2.Request:
        content = None
        if body is not None:
            fields = {**fields, "content-type": "application/json", "content-length": str(len(body))}
            content = self._content(body, request)
        raw = [(name.encode(), value.encode() if isinstance(value, str) else value) for name, value in fields.items()]
        extensions = {"trace": enable_keep_alive}
        return self._client.build_request(method, url, headers=raw, content=content, extensions=extensions)

    async def _content(self, body: bytes, request: UpstreamRequest | None) -> AsyncIterator[bytes]:
        """A generator, so that we learn when the body is about to go, and so that nothing can send it twice."""
        if request is not None:
            if request.cancelled or not request.open:
                raise NotTaken(self.describe("was not sent the request, which was cancelled first"))
            request.maybe_taken = True
        for start in range(0, len(body), LARGE):  # each is copied on its way
            yield body[start : start + LARGE]

    # Outcomes

    def status_error(
        self, response: httpx2.Response, body: bytes, request: UpstreamRequest | None = None, *, harmless: bool = True
    ) -> UpstreamError:
        """What a status that brought no answer means. A `harmless` request needs no proof that it was not taken."""
        status = response.status_code
        error = object_at(last_message(body), "error")
        predicate = f"answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()
        said, quote = error.get("message"), Quote()
        if said is None and "html" not in response.headers.get("content-type", ""):
            said = body.decode("utf-8", "replace")
        if response.is_redirect:
            predicate += ', a redirect that is not followed. Put its final address in "url"'
        elif isinstance(said, str) and said.strip():
            said = redacted(said, (*self.entry.blanked, *self._credentials.secrets))
            quote = self.quote(f"It said: {said.strip()[:300].rstrip('.')}.", request)
        if statuses.proves_not_taken(status, error.get("code")) or (harmless and status < 500):
            return RefusedByStatus(self.describe(predicate), status).quoting(quote)
        return AnswerLost(self.describe(predicate)).quoting(quote)

    def names_request(self, body: bytes, request: UpstreamRequest) -> bool:
        return self.pending.find(last_message(body).get("id")) is request

    def conclude_failure(self, request: UpstreamRequest, response: httpx2.Response, body: bytes) -> None:
        """For a status that is not a success. Its body may be the request's answer all the same."""
        if statuses.may_carry_answer(response.status_code, request.method) and self.names_request(body, request):
            request.maybe_taken = True
            self.frames.receive(jsontext.encode(last_message(body)), request)
        harmless = statuses.is_harmless(request.method)
        self.pending.fail(request, self.status_error(response, body, request, harmless=harmless))

    def fault_error(self, fault: Exception, *, maybe_taken: bool) -> UpstreamError:
        if isinstance(fault, NotTaken) and maybe_taken:
            return AnswerLost(fault.cause).quoting(fault.quote)
        if isinstance(fault, UpstreamError):
            return fault
        cause = str(fault).rstrip(".") or type(fault).__name__
        if isinstance(fault, httpx2.LocalProtocolError):
            cause = "one of its headers holds characters that HTTP forbids"  # the fault quotes the value
        elif isinstance(fault, httpx2.RemoteProtocolError):
            cause = _RECEIVED_BYTES.sub("", cause)
        elif not isinstance(fault, FAULTS):
            logger.error("An HTTP request failed unexpectedly", exc_info=fault)
        if maybe_taken:
            return AnswerLost(self.describe(f"broke the connection before it answered ({cause})"))
        return NotTaken(self.describe(f"could not be reached at {self.url.netloc.decode()} ({cause})"))

    # Tasks

    def transmit(self, request: UpstreamRequest, frame: bytes, params: JsonObject, schema: JsonObject | None) -> None:
        async def run() -> None:
            with scope:
                try:
                    await self.post_request(request, frame, params, schema)
                except Exception as fault:
                    if request.open:
                        self.pending.fail(request, self.fault_error(fault, maybe_taken=request.maybe_taken))

        scope = self._request_scopes[request.id] = anyio.CancelScope()
        self.tasks.start(run)

    def finished(self, request: UpstreamRequest) -> None:
        scope = self._request_scopes.pop(request.id, None)
        if scope is None:
            return
        if not request.answered:
            scope.cancel()
        else:
            # A response that is read to its end leaves a connection that can be used again.
            scope.deadline = self.loop.time() + 1

    def post(self, message: JsonObject) -> None:
        if not self.usable:
            return
        if "id" not in message:
            self._message_tasks.start(self.try_post, message)
        elif self._unsent_replies < _MOST_UNSENT_REPLIES and self._unsent_reply_bytes <= self.limits.size:
            size = len(jsontext.encode(message))
            self._unsent_replies += 1
            self._unsent_reply_bytes += size
            self._message_tasks.start(self._reply, message, size)

    async def _reply(self, message: JsonObject, size: int) -> None:
        """Each takes a socket, so a server that asks without end must not have them all at once."""
        try:
            async with self._replying:
                await self.try_post(message)
        finally:
            self._unsent_replies -= 1
            self._unsent_reply_bytes -= size

    async def try_post(self, message: JsonObject) -> None:
        """A cancel does no harm twice, and matters too much to give up at the first fault."""
        is_cancel = message.get("method") == "notifications/cancelled"
        if "id" not in message:
            self.frames.note_notification()
        for tries in range(_TRIES_FOR_A_CANCEL if is_cancel else 1):
            if tries:
                await asyncio.sleep(backoff(tries, 0.2, 1))
            try:
                with anyio.fail_after(_REPLY_TIMEOUT if "id" in message else _NOTIFICATION_TIMEOUT):
                    try:
                        await self.post_message(message)
                    except TokenRenewed:
                        await self.post_message(message)
                return
            except (DurableError, *FAULTS) as fault:
                logger.info("A message was not delivered. %s", self.fault_error(fault, maybe_taken=False))

    def end_if_idle(self, why: str) -> None:
        if not any(request.in_flight for request in self.pending):
            self.end(why)

    def end(self, why: str, quote: Quote | None = None, *, stopped: bool = False) -> None:
        super().end(why, quote, stopped=stopped)
        self._message_tasks.cancel()

    async def close(self) -> None:
        if self._client.is_closed:
            return
        self.usable = False
        with anyio.move_on_after(0.4):
            await self._message_tasks.wait()  # a cancel may be among them
        self.end(self.describe("was disconnected"))
        await self.wait_for_tasks()
        with suppress(DurableError, *FAULTS), anyio.move_on_after(0.5):
            await self.end_session()
        with anyio.CancelScope(shield=True):
            await self._client.aclose()
