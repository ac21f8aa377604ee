"""One workspace's engine, as the gateway sees it: submit a call, wait beside it, and report how each request ended.

The gateway imports nothing beneath this module. It knows the protocol, and this knows calls: neither decides for the
other. Whatever is decided here is decided by a step, in a transaction.
"""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import anyio

from mcp_durable.catalog.model import Catalog
from mcp_durable.catalog.settings import Settings
from mcp_durable.core.calls import Call
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rights import Rights
from mcp_durable.core.twins import Action
from mcp_durable.engine import ids, intake, topics
from mcp_durable.engine.actors import Actor
from mcp_durable.engine.arrivals import Arrivals
from mcp_durable.engine.callers import Caller, living_chain
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.deliveries import Deliveries
from mcp_durable.engine.intake import forwarded_meta
from mcp_durable.engine.operations import Operations
from mcp_durable.engine.options import BadRequest, CallOptions, RunName
from mcp_durable.engine.reach import Reach
from mcp_durable.engine.replies import Replies
from mcp_durable.engine.request_spans import RequestInfo, RequestSpans
from mcp_durable.engine.run.presence import Presence
from mcp_durable.engine.run.reads_ahead import ReadAhead, Unrecorded
from mcp_durable.engine.run.runner import Runner
from mcp_durable.engine.run.scheduler import Scheduler
from mcp_durable.engine.run.sender import Sender
from mcp_durable.engine.run.spawn import LIFE_SIGN_WAIT
from mcp_durable.engine.run.turns import Turn
from mcp_durable.engine.run.waiters import ActiveCall, ActiveCalls, Channel, ClientGone, Signal, Waiter
from mcp_durable.engine.steps import admit, authorize, by_twin, deliver
from mcp_durable.engine.steps.application import Admission, Application, Doubt
from mcp_durable.engine.steps.authorize import Draft
from mcp_durable.engine.steps.run_envelopes import DeadRun
from mcp_durable.engine.token_checks import TokenChecks
from mcp_durable.engine.workspace import Workspace
from mcp_durable.evidence.service import Evidence
from mcp_durable.journal import Journal, JournalError, TreePing, Tx, pieces
from mcp_durable.tools import apps
from mcp_durable.tools.directory import TOOLS_CHANGED, View, Viewpoint
from mcp_durable.tools.server_tools import LONGEST_WAIT, ServerTools
from mcp_durable.tools.tool import Tool
from mcp_durable.upstream.contract import ClientIdentity, UpstreamError
from mcp_durable.upstream.logins.browser import LIFE as LINK_LIFE
from mcp_durable.upstream.logins.browser import BrowserLogins
from mcp_durable.upstream.roots import checked_roots
from mcp_durable.upstream.server import Upstream
from mcp_durable.upstream.sharing import serves
from mcp_durable.wire.large.turns import in_turns
from mcp_durable.wire.large.values import is_large

__all__ = [
    "LINK_LIFE",
    "LONGEST_WAIT",
    "TOOLS_CHANGED",
    "ActiveCall",
    "Admission",
    "BadRequest",
    "BrowserLogins",
    "CallOptions",
    "ClientGone",
    "ClientIdentity",
    "DeadRun",
    "Engine",
    "JournalError",
    "Operations",
    "RequestInfo",
    "ServerTools",
    "Signal",
    "Tool",
    "Upstream",
    "UpstreamError",
    "View",
    "Viewpoint",
    "Waiter",
    "apps",
    "checked_roots",
    "forwarded_meta",
    "serves",
]

logger = logging.getLogger(__name__)

_BETWEEN_LOOKS = 0.025


class Engine:
    def __init__(
        self,
        workspace: Workspace,
        journal: Journal,
        presence: Presence,
        active_calls: ActiveCalls,
        sender: Sender,
        runner: Runner,
        scheduler: Scheduler,
        evidence: Evidence,
        ambient: RunName,
    ) -> None:
        self.directory = workspace.directory
        self.replies = Replies(journal, workspace)
        self.deliveries = Deliveries(presence.worker_id, journal, active_calls)
        self.tokens = TokenChecks(journal, active_calls.looked)
        self.logins = BrowserLogins(self.directory.pool.logins, lambda: self.catalog, self.directory.pool.note_login)
        self._workspace = workspace
        self._journal = journal
        self._presence = presence
        self._active_calls = active_calls
        self._sender = sender
        self._runner = runner
        self._scheduler = scheduler
        self._spans = RequestSpans(presence.worker_id, evidence, journal)
        self._ambient = ambient
        self._unrecorded = Unrecorded()
        self._arrivals = Arrivals()
        self._reach = Reach()
        if presence.mode == "http":  # any request may be a stranger's, with no session
            journal.count_connections(2)

    @property
    def catalog(self) -> Catalog:
        return self.directory.catalog

    @property
    def settings(self) -> Settings:
        return self.directory.catalog.settings

    async def refresh_catalog(self) -> None:
        """A call that comes after an edit must meet the edited rules, without waiting for the next round."""
        await self._workspace.refresh()

    def rights(self, caller: Caller) -> Rights:
        """For what is not a call. A call's are read in its transaction."""
        return Rights.of(caller.chain, self.directory.catalog.settings.roles)

    def servers_for(self, caller: Caller) -> tuple[str, ...] | None:
        """Those that its roles have anything of. `None` where no roles bind it."""
        if caller.local or (rights := self.rights(caller)).roles is None:
            return None
        return self._reach.servers(rights, self.catalog)

    def operations(self, caller: Caller) -> Operations:
        """What this caller may see and do: cancel, resolve, delegate."""
        home, environ = self._presence.home, self.catalog.environ
        return Operations(self._journal, self.settings, home, environ, Actor.agent(caller), self._active_calls)

    # Submitting and waiting

    def options(self, caller: Caller, params: JsonObject, headers: Mapping[str, str] | None) -> CallOptions:
        """Raises `BadRequest`."""
        options = CallOptions.of(params, headers, self._ambient)
        if options.run and options.run == caller.envelope.run:  # a tool of that run calls back, and is in it already
            options.run = options.attempt = None
        return options

    def waiter(
        self,
        caller: Caller,
        client: ClientIdentity,
        request: RequestInfo,
        relayed: JsonObject,
        *,
        reports_leaving: bool,
    ) -> Waiter:
        link = self.settings.telemetry.context == "link"
        joining = self._spans.begin(caller.envelope, client, request, link=link)
        # A client's pipe is no older than its launcher. An HTTP request may have been any time on its way.
        sent_after = self._presence.started_at if self._presence.mode == "stdio" else 0
        return Waiter(
            caller=caller,
            joining=joining,
            sent_after=sent_after,
            client=client,
            relayed=relayed,
            reports_leaving=reports_leaving,
        )

    async def submit(
        self, waiter: Waiter, channel: Channel, tool: Tool, params: JsonObject, options: CallOptions
    ) -> Admission:
        """Admit a call, or seat the request beside the earlier call that it repeats.

        Raises `BadToken`, `BadRequest`, `DeadRun`, and `JournalError` when nothing could be recorded, and so sent.
        """
        if (connection := waiter.joining.connection) in self._arrivals.last_of or is_large(params):
            async with self._arrivals.turn(connection):
                if is_large(params):
                    return await self._submit_large(waiter, channel, tool, params, options)
        draft = intake.draft(self._workspace, tool, params, options, waiter, self._journal.key)
        return await self._admit(draft, waiter, channel, tool, options)

    async def _submit_large(
        self, waiter: Waiter, channel: Channel, tool: Tool, params: JsonObject, options: CallOptions
    ) -> Admission:
        draft = await in_turns(intake.draft_in_steps(self._workspace, tool, params, options, waiter, self._journal.key))
        if tool.rule.record == "digests" or not draft.payload.is_large:
            return await self._admit(draft, waiter, channel, tool, options)
        async with pieces.written_ahead(self._journal, draft.call.id, draft.payload, waiter.caller.tree):
            return await self._admit(draft, waiter, channel, tool, options)

    async def _admit(
        self, draft: Draft, waiter: Waiter, channel: Channel, tool: Tool, options: CallOptions
    ) -> Admission:
        """A turn is taken as the call arrives, since the next may come before this one is recorded."""
        if (turn := self._active_calls.turns.take(draft.call)) is None:
            return await self._record_admission(draft, waiter, channel, tool, options)
        draft.tool.in_turn = True
        try:
            return await self._record_admission(draft, waiter, channel, tool, options, turn)
        finally:
            if not turn.has_task:
                turn.end()

    async def _record_admission(
        self, draft: Draft, waiter: Waiter, channel: Channel, tool: Tool, options: CallOptions, turn: Turn | None = None
    ) -> Admission:
        key = None if tool.key_from else options.key
        asked = Application(draft, waiter, key, options.later, self.settings, options.attempt)
        reach(CrashPoint.BEFORE_CHECKPOINT)
        if draft.call.is_read and (admission := self._send_ahead(asked, waiter, channel, tool)):
            return admission

        def step(tx: Tx) -> Admission | Doubt:
            self._presence.enrol_if_new(tx)
            return admit.admit(tx, asked)

        def admitted(decided: Admission | Doubt) -> None:
            """Straight from the commit, so that the upstream is at work while the request settles down to wait."""
            if isinstance(decided, Admission) and waiter.call_id:
                active = self._attach(waiter, channel, decided.call)
                if decided.given_up:
                    active.give_up(decided.given_up)
                if decided.action is Action.RUN:
                    self._start(active, decided, tool, draft.request, waiter.relayed)
                    if turn and active.running and not turn.is_over:
                        active.turn, turn.has_task = turn, True

        if not draft.call.is_read:  # a read can simply be made again
            channel.stands_for(draft.call.id)
        topic = topics.admissions(waiter.joining.connection)
        locking, sync = draft.call if waiter.caller.tree else None, not draft.call.is_read
        while True:
            try:
                decided = await self._journal.write(step, locking=locking, sync=sync, then=admitted, topic=topic)
            except JournalError as error:
                logger.warning("%s", error.message)
                if waiter.call_id:
                    undo = partial(authorize.withdraw, before=draft.call, worker_id=self._presence.worker_id)
                    self._journal.write(partial(undo, why=error.message, retry=False), locking=locking, owed=True)
                    self.deliveries.unseat(waiter, error.code)
                raise
            if isinstance(decided, Admission):
                return decided
            if decided.pings:
                asked.silent = await self._silent_among(decided.pings)
            else:
                await anyio.sleep(_BETWEEN_LOOKS)
                asked.waited += _BETWEEN_LOOKS

    def _send_ahead(self, asked: Application, waiter: Waiter, channel: Channel, tool: Tool) -> Admission | None:
        """A read that nothing guards does not wait for its checkpoint. `None` for any other."""
        if waiter.report or waiter.caller.delegated:
            return None
        depends_on = topics.of_read(asked.draft.call, self._presence.worker_id, waiter.joining.connection)
        if (found := self._journal.glance(partial(admit.read_ahead, asked=asked), depends_on)) is None:
            waiter.call_id = None
            return None
        read, permit = found
        admission, active = Admission(Action.RUN, read.call, permit), self._attach(waiter, channel, read.call)
        ahead = ReadAhead(read, active, topics.step(read.call), self._journal, self._presence, self._unrecorded)
        self._start(active, admission, tool, asked.draft.request, waiter.relayed, ahead)
        return admission

    def _start(
        self,
        active: ActiveCall,
        new: Admission,
        tool: Tool,
        request: JsonObject,
        relayed: JsonObject,
        ahead: ReadAhead | None = None,
    ) -> None:
        reach(CrashPoint.AFTER_CHECKPOINT)
        active.relayed = relayed
        if tool.rule.record == "digests":
            active.request = request
        if new.permit:
            send = partial(self._sender.send, active, new.permit, tool.upstream, tool.definition, ahead)
            self._runner.start(self._workspace, active, send)
        elif new.call.due_at and new.call.due_at <= new.call.updated_at:
            self._runner.start(self._workspace, active)

    async def _silent_among(self, pings: list[TreePing]) -> set[str]:
        give_up = time.monotonic() + LIFE_SIGN_WAIT
        while True:
            silent, may_yet_answer = await self._journal.read(partial(by_twin.silent_among, pings=pings))
            if not may_yet_answer or time.monotonic() > give_up:
                return silent
            await anyio.sleep(0.01)

    async def submit_unrecorded(
        self, waiter: Waiter, channel: Channel, tool: Tool, params: JsonObject, options: CallOptions
    ) -> JsonObject | None:
        """After a `JournalError`: the answer to a plain read, or `None` for a call that may not go unrecorded."""
        caller = waiter.caller
        draft = intake.draft(self._workspace, tool, params, options, waiter, self._journal.key)
        root = self._workspace.roots.get(caller.envelope.id)
        with suppress(JournalError):
            root = await self._journal.read(lambda tx: tx.envelopes.get(caller.envelope.id))
        chain = [root] if root and not caller.delegated else list(caller.chain)
        if draft.call.names_run:  # it may be paused or cancelled, so a journal that cannot even be read stops it
            try:
                chain += filter(None, [await self._journal.read(lambda tx: tx.envelopes.get(draft.call.envelope_id))])
            except JournalError:
                return None
        if waiter.report or (permit := authorize.unrecorded(draft, chain, time.time())) is None:
            return None
        return await self._sender.send_unrecorded(permit, tool, channel)

    async def join(self, waiter: Waiter, channel: Channel, call_id: str, *, successor: bool = False) -> ActiveCall:
        """Wait for a call that is named by its id, or with `successor`, for the latest that runs in its place."""
        queries = self.operations(waiter.caller).queries

        def find(tx: Tx) -> Call:
            call = queries.call_in(tx, call_id)
            while successor and call.successor:
                call = queries.call_in(tx, call.successor)
            return call

        return await self._join(waiter, channel, find, "wait")

    async def rejoin(self, waiter: Waiter, channel: Channel, call_id: str) -> ActiveCall:
        """For a request that an earlier worker had. Raises `NotFound` if that did not get as far as to admit it."""
        find = partial(self.operations(waiter.caller).queries.call_in, call_id=call_id)
        return await self._join(waiter, channel, find, "resume")

    async def continue_call(
        self, waiter: Waiter, channel: Channel, tool: Tool | None, params: JsonObject
    ) -> ActiveCall:
        """A modern client's replies to `input_required`: its own call going on, and no twin."""
        return await self._join(waiter, channel, self.replies.continuation(waiter, tool, params), "continue")

    async def _join(self, waiter: Waiter, channel: Channel, find: Callable[[Tx], Call], how: str) -> ActiveCall:
        def join(tx: Tx) -> Call:
            self._presence.enrol(tx)
            living_chain(tx, waiter.caller.envelope)
            call = find(tx)
            call = tx.record(call, deliver.seat(tx, waiter, call, how, origin=how == "continue"))
            return deliver.unanswered(tx, waiter) or call

        try:
            return self._attach(waiter, channel, await self._journal.write(join, locking=waiter.caller.tree))
        except JournalError as error:
            self.deliveries.unseat(waiter, error.code)
            raise

    def _attach(self, waiter: Waiter, channel: Channel, call: Call) -> ActiveCall:
        active = waiter.active = self._active_calls.hold(call)
        active.channels[waiter] = channel
        return active

    def detach(self, waiter: Waiter) -> None:
        if active := waiter.active:
            waiter.active = None
            del active.channels[waiter]
            self._active_calls.release(active)

    def look_again(self, waiter: Waiter) -> None:
        """The twin that it waited for is not its answer after all. Its request will come anew, with a new waiter."""
        self.deliveries.unseat(waiter, None)
        self.detach(waiter)

    # Connections and the worker's health

    def connection_opened(self) -> str:
        """Returns its id."""
        self._presence.connection_opened(connection_id := ids.new_id("n"))
        self._journal.count_connections(1)
        return connection_id

    def connection_ended(self, connection_id: str, caller: Caller, client: str, reason: str) -> None:
        """A stored session's was not opened here, and may go on at another replica."""
        self.directory.pool.connection_ended(caller.principal, caller.envelope.isolation, connection_id)
        if connection_id in self._presence.connections:
            self._journal.count_connections(-1)
            self._presence.connection_ended(connection_id, caller.tree, client, reason)

    @property
    def draining(self) -> bool:
        return self._presence.draining

    @property
    def stopping(self) -> bool:
        return self._presence.stopping

    @property
    def has_heirs(self) -> bool:
        return self._presence.has_heirs

    @property
    def trouble(self) -> str | None:
        """The code of the journal's fault, while it has one."""
        return self._scheduler.trouble
