"""A call, from its first request to its outcome.

Until the proxy has named the call, a lost request is repeated under its key or its tool-call id. From then on the call
is followed by its id alone: one that is cancelled or denied before it is sent frees its key, and a repeat would run it.
"""

import asyncio
import itertools
import os
import time
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from mcp_durable import __version__
from mcp_durable.client.bearer import Token
from mcp_durable.client.link import Dropped, OnProgress, ProxyLink, Refused
from mcp_durable.client.outcomes import (
    CallError,
    Cancelled,
    KeyConflict,
    NotSent,
    OutcomeUnknown,
    Result,
    StillRunning,
    Unavailable,
    UpstreamError,
    conclude,
    failure,
    stamp_of,
)
from mcp_durable.client.stdio import StdioLink
from mcp_durable.core import meta
from mcp_durable.core.backoff import backoff
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine.options import RunName
from mcp_durable.wire import messages, revisions

StrPath = str | os.PathLike[str]
Verdict = Literal["applied", "not_applied", "run_again"]

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


@dataclass
class CallState:
    """What is known so far of one call."""

    key: str | None = None
    tool_call_id: str | None = None
    call_id: str | None = None
    replayed: bool = False
    in_doubt: bool = False
    """A request was lost that the proxy may have taken."""
    on_progress: OnProgress | None = None

    def note_progress(self, params: JsonObject) -> None:
        if stamp := stamp_of(params):
            self.call_id, self.replayed = stamp["id"], stamp["replayed"]
        if self.on_progress:
            self.on_progress(params)

    def refusal(self, message: str) -> CallError:
        """A request that is turned away says nothing of an earlier one."""
        if not (self.in_doubt or self.call_id):
            return failure(NotSent, message)
        return failure(
            Unavailable, f"The call may have been sent, and cannot be asked about now. {message}", self.call_id
        )


def _serve_options(config: StrPath | Sequence[StrPath], home: StrPath | None) -> list[str]:
    configs = [config] if isinstance(config, str | os.PathLike) else config
    paths = [("config", each) for each in configs]
    if home:
        paths.append(("home", home))
    return [f"--{name}={os.path.abspath(os.path.expanduser(path))}" for name, path in paths]


class Calls:
    """Over any link to the proxy. `run` and `attempt` are by default those of the environment."""

    def __init__(
        self, link: ProxyLink, *, run: str | None = None, attempt: str | None = None, reconnect_for: float = 60.0
    ) -> None:
        self._link = link
        self._run = RunName.of(os.environ).under(run, attempt)
        self._reconnect_for = reconnect_for
        self._numbers = itertools.count(1)
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Calls that have not ended go on."""
        self._closed = True
        await self._link.close()

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        timeout: float | None = None,
    ) -> Result:
        """Call a tool, by the name that the proxy lists, and wait for it to end however long that takes.

        Every call with one `key` is one call. Without a key a random one is used, which covers this call's own
        reconnections and not a restart of your program. A run's attempts cover that.
        """
        return await self._call(self._new_call(key), tool, arguments, timeout)

    async def _call(
        self, known: CallState, tool: str, arguments: Mapping[str, Any] | None, timeout: float | None
    ) -> Result:
        async with _bounded_wait(known, timeout):
            result = await self._submit(known, tool, arguments, {})
            stamp = stamp_of(result)
            if not known.call_id:
                return Result(result, None)
            if stamp.get("state") in (None, "held", "running", "unknown"):  # an unknown one may yet settle by itself
                return await self._follow(known)
            if known.replayed and result.get("isError") and stamp["effect"] == "applied":  # "the work is done"
                return await self._follow(known)
            return conclude(result, stamp, replayed=known.replayed)

    async def start(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        not_before: datetime | None = None,
    ) -> str:
        """Start a call in the background, now or at a later time, and return its id once it is recorded."""
        known = self._new_call(key)
        options = {meta.BACKGROUND: True, meta.NOT_BEFORE: not_before and not_before.astimezone().isoformat()}
        async with _bounded_wait(known, None):
            await self._submit(known, tool, arguments, options)
            if not known.call_id:
                raise failure(Unavailable, "The proxy could not record the call.")
            return known.call_id

    async def wait(self, call_id: str, *, timeout: float | None = None) -> Result:
        """Wait for a call to end, from any process, with the result or the error that `call` would give."""
        known = CallState(call_id=call_id)
        async with _bounded_wait(known, timeout):
            return await self._follow(known)

    async def cancel(self, call_id: str) -> None:
        """Cancel a call, unless it has ended. `wait` then says what came of it."""
        await self._task(CallState(call_id=call_id), "tasks/cancel")

    async def resolve(self, call_id: str, outcome: Verdict, evidence: str) -> None:
        """Settle a call whose outcome is unknown. After `run_again`, `wait` follows the new call."""
        arguments = {"call_id": call_id, "outcome": outcome, "evidence": evidence}
        known = CallState(in_doubt=True)
        params = {"name": "durable_resolve", "arguments": arguments, "_meta": {meta.BACKGROUND: True}}
        response = await self._ask(known, "tools/call", params)
        result = object_at(response, "result")
        if not known.call_id and not stamp_of(result):
            raise failure(CallError, object_at(response, "error").get("message") or Result(result, None).text, call_id)

    def _new_call(self, key: str | None) -> CallState:
        """In a run a random key would make each attempt's calls new ones, and a random tool-call id does not."""
        if key is not None:
            return CallState(key)
        random = uuid.uuid4().hex
        return CallState(tool_call_id=random) if self._run.run else CallState(random)

    async def _submit(
        self, known: CallState, tool: str, arguments: Mapping[str, Any] | None, options: JsonObject
    ) -> JsonObject:
        """The first result, once the call is accepted. It is empty where the call must be asked about by its id."""
        names = {meta.IDEMPOTENCY_KEY: known.key, meta.TOOL_CALL_ID: known.tool_call_id}
        names |= {meta.RUN: self._run.run, meta.ATTEMPT: self._run.attempt}
        given = {name: value for name, value in names.items() if value is not None}
        params = {"name": tool, "arguments": dict(arguments or {}), "_meta": {**given, **options}}
        response = await self._ask(known, "tools/call", params)
        result = object_at(response, "result")
        if known.call_id:
            return result
        if stamp := stamp_of(result):  # the proxy announces every call that a request may join
            is_blocked = known.key is None and stamp["effect"] == "unknown" and stamp["state"] != "running"
            raise failure(OutcomeUnknown if is_blocked else KeyConflict, Result(result, None).text, stamp["id"])
        if "error" in response or result.get("isError"):
            raise known.refusal(object_at(response, "error").get("message") or Result(result, None).text)
        return result

    async def _follow(self, known: CallState) -> Result:
        """As a task, since the control tools may not be listed."""
        polls = 0
        while True:
            task = await self._task(known, "tasks/get")
            stamp = stamp_of(task)
            if successor := stamp.get("successor"):
                known.call_id = successor
            elif task["status"] == "working":
                await asyncio.sleep(backoff(polls // 3, _SHORTEST_PAUSE, _LONGEST_PAUSE))
                polls += 1
            elif task["status"] == "input_required":
                why = (
                    f"Call {known.call_id} is held for input that this client cannot give. Cancel it, or let it expire."
                )
                raise failure(CallError, why, known.call_id)
            elif task["status"] == "cancelled":
                why = f"Call {known.call_id} was cancelled, and its effect is {stamp['effect']}."
                raise failure(Cancelled, why, known.call_id, effect=stamp["effect"])
            elif "error" in task:
                error = object_at(task, "error")
                fields = {"code": error.get("code"), "data": error.get("data")}
                raise failure(UpstreamError, str(error.get("message")), known.call_id, **fields)
            else:
                return conclude(object_at(task, "result"), stamp, replayed=known.replayed)

    async def _task(self, known: CallState, method: str) -> JsonObject:
        response = await self._ask(known, method, {"taskId": known.call_id})
        if error := object_at(response, "error"):
            raise failure(CallError, error["message"], known.call_id)
        return object_at(response, "result")

    async def _ask(self, known: CallState, method: str, params: JsonObject) -> JsonObject:
        """The response, across reconnections. It is empty if a `tools/call` was lost after its call was named."""
        of_task = method.startswith("tasks/")
        give_up, tries = None, 0
        while not self._closed:
            number = next(self._numbers)
            given = {
                **object_at(params, "_meta"),
                meta.ANNOUNCE: True,
                "progressToken": number,
                revisions.VERSION: revisions.MODERN,
                revisions.CLIENT_INFO: {"name": "mcp-durable-python", "version": __version__},
                revisions.CLIENT_CAPABILITIES: {"extensions": {revisions.TASKS_EXTENSION: {}}} if of_task else {},
            }
            try:
                response = await self._link.exchange(
                    messages.request(number, method, {**params, "_meta": given}), known.note_progress
                )
                if of_task and (error := object_at(response, "error")).get("code") == messages.INTERNAL_ERROR:
                    raise Dropped(error["message"], maybe_taken=True)  # such as a journal that is briefly away
                return response
            except Refused as refusal:
                known.in_doubt |= refusal.maybe_taken
                raise known.refusal(str(refusal)) from None
            except Dropped as loss:
                known.in_doubt |= loss.maybe_taken
                if known.call_id and not of_task:
                    return {}
                give_up = give_up or time.monotonic() + self._reconnect_for
                if time.monotonic() >= give_up:
                    raise known.refusal(f"{loss} Gave up after {self._reconnect_for:g}s.") from None
            await asyncio.sleep(backoff(tries, _SHORTEST_PAUSE, _LONGEST_PAUSE))
            tries += 1
        raise known.refusal("The client is closed.")


class AsyncClient(Calls):
    """Calls tools through the proxy at `url`, or else through one that it starts on stdio.

    `config`, `home` and `workspace` are for the one that it starts: its catalogs, its journal, and the directory that
    it runs in, which scopes keys. `token` is an envelope token, or with a `url` any bearer token or a function that
    returns a fresh one. `run` and `attempt` are by default those of the environment. After losing the proxy, a request
    keeps trying for `reconnect_for` seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: Token | None = None,
        run: str | None = None,
        attempt: str | None = None,
        config: StrPath | Sequence[StrPath] = (),
        home: StrPath | None = None,
        workspace: StrPath | None = None,
        reconnect_for: float = 60.0,
    ) -> None:
        link: ProxyLink
        if url is None:
            env = dict(os.environ)
            if callable(token):
                raise ValueError("A function that renews the token is for a url. On stdio, give the token itself.")
            if token is not None:
                env["MCP_DURABLE_ENVELOPE"] = token
            link = StdioLink(_serve_options(config, home), os.path.abspath(workspace or "."), env)
        elif config or home or workspace:
            raise ValueError("config, home and workspace are for a proxy that the client starts, and not for a url.")
        else:
            from mcp_durable.client.http import HttpLink

            link = HttpLink(url, token)
        super().__init__(link, run=run, attempt=attempt, reconnect_for=reconnect_for)


@asynccontextmanager
async def _bounded_wait(known: CallState, timeout: float | None) -> AsyncIterator[None]:
    """Bound the wait, and put the key on whatever error comes of it."""
    try:
        async with asyncio.timeout(timeout):
            yield
    except CallError as error:
        error.key = known.key
        raise
    except TimeoutError:
        if known.call_id:
            why = f"Call {known.call_id} has not ended after {timeout:g}s. It goes on: wait for it."
        else:
            why = (
                f"The proxy has not answered after {timeout:g}s. The call may be running: call again with the same key."
            )
        raise failure(StillRunning, why, known.call_id, key=known.key) from None
