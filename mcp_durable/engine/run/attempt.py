"""One request to an upstream: what it says, its progress, its questions, its deadline and its cancel.

An `Attempt` cannot be built without a `SendPermit`. It waits for the answer, and leaves recording that to `Sender`.
"""

import asyncio
import dataclasses
import time
from contextlib import suppress
from functools import partial

import anyio

from mcp_durable.core import jsontext, meta, outgoing, stalls
from mcp_durable.core.calls import Call
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.states import PauseReason, Phase
from mcp_durable.core.units import DAY, HOUR, spoken_duration
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.run.presence import Presence
from mcp_durable.engine.run.read_watch import ReadWatch
from mcp_durable.engine.run.waiters import ActiveCall, ClientGone
from mcp_durable.engine.steps import cancel, questions, record_outcome, recover
from mcp_durable.engine.steps.authorize import SendPermit
from mcp_durable.engine.workspace import viewpoint_of
from mcp_durable.journal import Journal, JournalError, Tx
from mcp_durable.upstream.contract import AnswerLost, ClientIdentity, Exchange
from mcp_durable.upstream.server import Upstream
from mcp_durable.wire import revisions
from mcp_durable.wire.messages import INVALID_REQUEST, METHOD_NOT_FOUND

UNATTENDED_DEADLINE = HOUR
LATE_ANSWER_WAIT = 3.0
TASK_TIMEOUT = 7 * DAY
_LATE_WHEN_DRAINING = 0.5
_JOB_START_WAIT = 30.0
_MOST_WAITING_BYTES = 4 * 2**20
"""Of one call's questions that wait in the journal, which stores them all anew at each change. One may be larger."""


def following_tasks(client: ClientIdentity) -> ClientIdentity:
    """The client as it is, but for the tasks extension: we follow an upstream's task on its behalf."""
    extensions = {**object_at(client.capabilities, "extensions"), revisions.TASKS_EXTENSION: {}}
    return dataclasses.replace(client, capabilities={**client.capabilities, "extensions": extensions})


def _call_params(permit: SendPermit, relayed: JsonObject) -> JsonObject:
    """`relayed` is what an outer proxy sent for the upstream; our own `delegate` rule outranks it."""
    call, request = permit.call, permit.request
    given = object_at(request, "_meta")
    client_sent_one = "_meta" in request and given.keys() != {revisions.LOG_LEVEL}
    added = outgoing.call_meta(call, permit.envelope, client_sent_one=client_sent_one)
    added |= {meta.ENVELOPE: permit.token} if permit.token else relayed
    added |= outgoing.trace_meta(call, permit.span_id)
    params = {"name": call.tool, **request}
    if added:
        params["_meta"] = given | added
    if call.rule.idempotency_arg:
        params["arguments"] = call.arguments_sent(request)
    return params


class Overdue(Exception):
    """A read is to be sent again. Its request is still open, and may yet be answered."""


class Attempt:
    """Also the `Listener` of its request."""

    def __init__(
        self, permit: SendPermit, active: ActiveCall, journal: Journal, presence: Presence, cancelling: anyio.Lock
    ) -> None:
        self.progress: float | None = None
        self._permit = permit
        self._known = permit.call
        self._active = active
        self._journal = journal
        self._presence = presence
        self._cancelling = cancelling
        self._questions: dict[str, tuple[JsonObject, asyncio.Future[JsonObject]]] = {}
        self._asked = self._waiting_bytes = 0
        self._posting: asyncio.Future[None] | None = None
        self._unposted = False
        self._watch = ReadWatch(permit, journal) if stalls.is_watched(permit.call) else None
        self._waiting: asyncio.Future[None] | None = None

    def send(self, upstream: Upstream, definition: JsonObject) -> Exchange:
        params, peer, client = _call_params(self._permit, self._active.relayed), upstream.peer, None
        detached = self._known.checkpoint.client.detached
        if peer and peer.modern:
            client = viewpoint_of(self._known).client
            has_tasks = revisions.TASKS_EXTENSION in object_at(peer.capabilities, "extensions")
            # A modern client that waits, and does not declare tasks, gets what it would get directly.
            if has_tasks and (detached or not client.modern):
                client = following_tasks(client)
        elif peer and "tasks" in peer.capabilities:
            support = object_at(definition, "execution").get("taskSupport")
            if support == "required" or (support == "optional" and detached):
                params["task"] = {"ttl": int(TASK_TIMEOUT * 1000)}
        schema = object_at(definition, "inputSchema")
        return upstream.send(
            "tools/call", params, client=client, listener=self, input_schema=schema, owner=self._known.caller_path
        )

    async def answer_of(self, exchange: Exchange) -> JsonObject:
        """Wait for the answer. Raises `NotTaken`, or `AnswerLost`, also when a cancel has gone unanswered.

        A read may raise `Overdue`.
        """
        answer = exchange.answer
        answer.add_done_callback(self._wake)
        round_seen, ran, alone = self._known.round, self._known.running_time, 0.0
        call = self._known
        while not answer.done():
            before, call = call, self._active.call
            if (call.cancel or self._active.unrecorded_cancel) and not self._known.cancel:
                return await self._wind_down(exchange)
            if call.requests or call.version != before.version:  # someone waits for it, or has asked after it
                alone = 0
            began = time.monotonic()  # so that a laptop's sleep does not count
            try:
                if call.round != round_seen:
                    await self._pass_replies_on()
                    round_seen = call.round
                elif self._watch:
                    await self._wait_watching(self._watch, call, answer, self._time_left(call, ran, alone))
                else:
                    await self._wait_within(call, self._time_left(call, ran, alone))
            except JournalError:
                await self._wait(1)
            if not answer.done() and call.phase is Phase.RUNNING:
                waited = time.monotonic() - began
                ran += waited
                alone += 0 if call.requests else waited
        return answer.result()

    def _time_left(self, call: Call, ran: float, alone: float) -> float | None:
        deadline = call.rule.deadline
        if call.phase is Phase.RUNNING and deadline is not None:
            return deadline - ran
        if call.phase is Phase.RUNNING and not call.requests:
            return UNATTENDED_DEADLINE - alone
        if call.pause_reason is PauseReason.INPUT and call.expires_at:
            return call.expires_at - time.time()
        return None

    async def _wait_watching(
        self, watch: ReadWatch, call: Call, answer: asyncio.Future[JsonObject], left: float | None
    ) -> None:
        remedy = await watch.look(call)
        if answer.done() or self._active.call is not call or self._active.unrecorded_cancel:
            return
        if remedy is stalls.Remedy.SEND_AGAIN:
            raise Overdue
        if remedy is stalls.Remedy.GIVE_WAY:
            why = "its server is silent, its caller has left, and other calls wait for its place"
            await self._journal.write(partial(cancel.at_deadline, known=self._known, why=why), locking=call)
            return
        limits = [each for each in (left, watch.pause(call)) if each is not None]
        await self._wait_within(call, min(limits, default=None))

    async def _wait_within(self, call: Call, left: float | None) -> None:
        if left is None or left > 0:
            await self._wait(left)
            return
        if call.phase is Phase.RUNNING:
            deadline = UNATTENDED_DEADLINE if call.rule.deadline is None else call.rule.deadline
            why = f"its deadline of {spoken_duration(deadline)} passed"
            await self._journal.write(partial(cancel.at_deadline, known=self._known, why=why), sync=True, locking=call)
        else:
            await self._journal.write(partial(recover.let_time_pass, known=self._known), locking=call)
        await self._wait(0.05)

    def _wait(self, timeout: float | None) -> asyncio.Future[None]:
        """For a change of the call, or for the answer, which is no news to others until it is recorded."""
        self._waiting = self._active.wait(timeout)
        return self._waiting

    def _wake(self, _: object) -> None:
        if self._waiting is not None and not self._waiting.done():
            self._waiting.set_result(None)

    # A cancel

    async def _wind_down(self, exchange: Exchange) -> JsonObject:
        reach(CrashPoint.AFTER_CANCEL)
        call = self._active.call
        if call.job:  # the job's own cancel follows
            raise AnswerLost("it was cancelled")
        if call.rule.job:  # a server that is told drops its answer, and with it the name of the job to cancel
            await self._listen(exchange, _JOB_START_WAIT, when_draining=_JOB_START_WAIT)
        if not exchange.answer.done():
            # One for each turn of the loop. Hundreds at once stall it for so long that their connections time out.
            async with self._cancelling:
                exchange.cancel(self._active.unrecorded_cancel or call.reason or "cancelled")
                await anyio.sleep(0)
            reach(CrashPoint.AFTER_CANCEL_SENT)
            await self._listen(exchange, LATE_ANSWER_WAIT, when_draining=_LATE_WHEN_DRAINING)
        if exchange.answer.done():
            return exchange.answer.result()
        raise AnswerLost("it was cancelled")

    async def _listen(self, exchange: Exchange, seconds: float, *, when_draining: float) -> None:
        began = time.monotonic()
        while not exchange.answer.done():
            most = when_draining if self._presence.draining else seconds
            if (left := began + most - time.monotonic()) <= 0:
                return
            await self._wait(left)

    # What the upstream says meanwhile

    def notified(self, method: str, params: JsonObject) -> None:
        if method == "notifications/progress" and jsontext.is_number(params.get("progress")):
            self.progress = float(min(max(params["progress"], -1e300), 1e300))
            if self._watch:
                self._watch.heard_at = time.time()
        self._active.notify(method, params)

    async def asked(self, method: str, params: JsonObject) -> JsonObject:
        """A question goes to a client that waits. With none, it waits in the journal for one."""
        try:
            if self._watch:
                self._watch.open_questions += 1
            return await self._ask(method, params)
        finally:
            if self._watch:
                self._watch.open_questions -= 1
                self._watch.heard_at = time.time()

    async def _ask(self, method: str, params: JsonObject) -> JsonObject:
        for channel in list(self._active.channels.values()):
            if channel.can_ask(method):
                with suppress(ClientGone):
                    return await channel.asked(method, params)
        if revisions.QUESTIONS.get(method) not in self._known.checkpoint.client.capabilities:
            return {"error": {"code": METHOD_NOT_FOUND, "message": f"The client does not support {method}."}}
        size = len(jsontext.encode(params))
        if self._questions and (total := self._waiting_bytes + size) > _MOST_WAITING_BYTES:
            why = f"The questions that wait for the client would be {total} bytes; the limit is {_MOST_WAITING_BYTES}."
            return {"error": {"code": INVALID_REQUEST, "message": why}}
        self._asked += 1
        self._waiting_bytes += size
        key = f"{method.partition('/')[0]}-{self._known.version}-{self._asked}"
        reply: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
        self._questions[key] = {"method": method, "params": params}, reply
        try:
            self._post_questions()
            return await reply
        finally:
            del self._questions[key]
            self._waiting_bytes -= size
            self._post_questions()

    def _post_questions(self) -> None:
        """One write at a time, since each holds all the questions, and a server may ask a thousand at once."""
        self._unposted = self._posting is not None and not self._posting.done()
        if self._unposted:
            return
        requests = {key: request for key, (request, _) in self._questions.items()}

        def post(tx: Tx) -> None:
            if (call := record_outcome.in_flight(tx, self._known)) and call.open:
                questions.post(tx, call, requests)

        self._posting = self._journal.write(post, locking=self._known, owed=True)
        self._posting.add_done_callback(self._post_the_rest)

    def _post_the_rest(self, _: object) -> None:
        if self._unposted:
            self._post_questions()

    async def _pass_replies_on(self) -> None:
        asked = await self._journal.read(partial(questions.stored, call=self._known))
        for key, (_, reply) in self._questions.items():
            if key in asked["replies"] and not reply.done():
                reply.set_result(asked["replies"][key])
