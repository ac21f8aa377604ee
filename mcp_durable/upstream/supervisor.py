"""Keeping one upstream running.

It knows when to start and restart the upstream, and how long a caller waits for that. Connecting is left to the
dialer, and whether an upstream is still wanted to the pool. It has at most one connection at a time: a new one is
opened only when the last is closed.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import anyio
from anyio.abc import TaskGroup

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core.backoff import backoff
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.ownership import is_delegate
from mcp_durable.core.plain import printable
from mcp_durable.platform.tasks import Subtasks, Task
from mcp_durable.upstream.connection import UpstreamConnection
from mcp_durable.upstream.contract import (
    ClientIdentity,
    Contact,
    Declined,
    LoginRequired,
    NotTaken,
    Peer,
    Quote,
    ServerListener,
)
from mcp_durable.upstream.dialer import Dialer
from mcp_durable.upstream.logins.credentials import LoginWanted
from mcp_durable.upstream.process import PoolContext
from mcp_durable.upstream.routing import LIST_CHANGES, tell
from mcp_durable.upstream.subscriptions import Subscriptions

logger = logging.getLogger(__name__)

_SHORTEST_BACKOFF, _LONGEST_BACKOFF, _LOGIN_BACKOFF = 0.25, 60.0, 10.0
_STABLE_AFTER = 10.0
SHORT_WAIT = 3.0
"""For what is not expected to come, such as the start of an upstream that has just failed."""


class Supervisor:
    def __init__(
        self,
        tasks: TaskGroup,
        entry: ServerEntry,
        principal: str,
        *,
        context: PoolContext,
        listener_for: Callable[[Self], ServerListener],
        client: ClientIdentity | None = None,
        isolation: str = "",
        prestarted: UpstreamConnection | None = None,
        make_room: Callable[[Self], None] | None = None,
    ) -> None:
        """`make_room` runs before each start, and may raise `NotTaken`."""
        self.entry = entry
        self.principal = principal
        self.client = client or ClientIdentity()
        """The client whose capabilities a legacy handshake declares."""
        self.client_connection = self.client.connection
        """The one client connection whose roots it gets, if it has one."""
        self.orphaned = False
        """That connection has ended."""
        self.isolation = isolation
        self.peer: Peer | None = None
        """The latest handshake. It is kept while the upstream is down."""
        self.problem: str | None = None
        """Why it is down, for an operator."""
        self.left_out = False
        """A listing went out without it, so its next handshake is announced."""
        self.keeps_digests = False
        """Some of its calls' arguments may not be stored, so nor may `problem` quote it."""
        self._down: NotTaken | None = None
        self._stderr_reader = context.stderr_reader
        self.started_in: float | None = None
        self.generation = 0
        self._loop = asyncio.get_running_loop()
        self.last_used = self._loop.time()
        self._name = printable(entry.name)
        self.limits = context.limits
        self._listener_for = listener_for
        self._make_room = make_room
        self._dialer = Dialer(tasks, entry, principal, self.client, context, self._repeat_handshake, prestarted)
        self.roots = self._dialer.roots
        self._subscriptions = Subscriptions(self.client)
        self._connection: UpstreamConnection | None = None
        self._tasks = Subtasks(tasks, self._supervision_failed)
        self._task: Task | None = None
        """The latest supervision. After a stop it goes on until the processes are gone."""
        self.supervised = False
        """False once it was stopped. Unless that was for good, it starts again when it is needed."""
        self._closed = False
        self._holds = 0
        self._failure: NotTaken | None = None
        """Why the latest start failed, until one succeeds."""
        self._starting_since: float | None = None
        self._start_ended: asyncio.Future[None] = self._loop.create_future()
        """Done when the start under way, or else the next one, is over."""
        self._needed = asyncio.Event()
        self._restarted = False

    @property
    def up(self) -> bool:
        return self._connection is not None and self._connection.usable

    @property
    def contact(self) -> Contact | None:
        """For a remote server that counts as `up`."""
        return self._connection.contact if self._connection is not None and self.up else None

    @property
    def busy(self) -> bool:
        return self._holds > 0 or (self._connection is not None and self._connection.busy)

    @property
    def occupying(self) -> bool:
        """It has a process or a connection, or is getting one."""
        return self._connection is not None or self._starting_since is not None

    @property
    def subscribed(self) -> bool:
        return bool(self._subscriptions.uris)

    @property
    def last_words(self) -> Quote:
        """Its own, about why it is down."""
        return self._down.quote if self._down else Quote()

    @property
    def refusal(self) -> JsonObject | None:
        """The JSON-RPC error with which it answered the latest handshake."""
        return self._failure.error if isinstance(self._failure, Declined) else None

    @property
    def needs_login(self) -> bool:
        """That is why it is down."""
        return isinstance(self._failure, LoginRequired)

    @property
    def login_wanted(self) -> LoginWanted | None:
        return self._dialer.credentials.wanted

    @contextmanager
    def hold(self) -> Iterator[None]:
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            self.last_used = self._loop.time()

    # Waiting for it

    async def ready(self, timeout: float | None = None) -> Peer:
        """Wait for a start that is under way or due. Raises `NotTaken` or `LoginRequired`."""
        deadline = self._deadline(timeout)
        # A start that is already under way may predate the remedy, such as a login, so its failure is not the answer.
        outdated = self._starting_since is not None
        was_down = self._failure is not None
        while not (self.up and self.peer):
            self.start()
            self._needed.set()
            if self._closed:
                raise self.why_down()
            start_ended = self._start_ended
            with self.hold(), anyio.CancelScope(deadline=deadline):
                await asyncio.shield(start_ended)
            may_be_mended = outdated and (was_down or self.needs_login)
            if not self.up and (not start_ended.done() or (self.supervised and not may_be_mended)):
                raise self.why_down()
            outdated = False
        return self.peer

    def _deadline(self, timeout: float | None) -> float:
        """With no `timeout`, a first start is waited for to its end. It has a limit of its own, and then says why."""
        now = self._loop.time()
        deadline = math.inf if timeout is None else now + timeout
        if self._failure is None:
            return deadline
        return min(deadline, (self._starting_since or now) + SHORT_WAIT)

    def why_down(self) -> NotTaken:
        if self._closed:
            return NotTaken(f"Server {self._name} was stopped.")
        kind = LoginRequired if self.needs_login else NotTaken
        if self._down:
            return kind(self._down.cause).quoting(self._down.quote)
        state = "is still starting" if self.supervised else "is not running"
        return kind(f"Server {self._name} {state}.")

    def take_restart_notice(self) -> str | None:
        if not self._restarted:
            return None
        self._restarted = False
        what = "was restarted" if self.entry.transport == "stdio" else "restarted or began a new session"
        return f"Server {self._name} {what}, so whatever it held in memory from earlier calls is gone."

    # Supervision

    def start(self: Self) -> None:
        if not self.supervised and not self._closed:
            self.supervised = True
            self._task = self._tasks.start(self._supervise, self._task)
            self._listener_for(self).changed()

    def try_again_now(self) -> None:
        if not self.up:
            self._needed.set()

    def stop(self: Self, *, for_good: bool = False) -> Task | None:
        """It takes no request from now on. The task is done when its processes are gone."""
        self._closed |= for_good
        self.supervised = False
        self._connection = self._starting_since = None
        if self._task is not None:
            self._task.cancel()
        self._wake_callers()
        self._listener_for(self).changed()
        return self._task

    def _supervision_failed(self, error: Exception) -> None:
        logger.error("Supervising %s failed unexpectedly", self._name, exc_info=error)
        self.stop()

    def _wake_callers(self) -> None:
        self._start_ended.set_result(None)
        self._start_ended = self._loop.create_future()

    async def _supervise(self, predecessor: Task | None) -> None:
        try:
            if predecessor is not None:
                with anyio.CancelScope(shield=True):
                    await predecessor.wait()
            await self._keep_running()
        finally:
            with anyio.CancelScope(shield=True):
                await self._dialer.close()

    async def _keep_running(self) -> None:
        failures = 0
        while True:
            await anyio.lowlevel.checkpoint_if_cancelled()
            lived = await self._run_once()
            await self._dialer.disconnect()
            if lived > _STABLE_AFTER:
                failures = 0
                continue
            longest = _LOGIN_BACKOFF if self.needs_login else _LONGEST_BACKOFF
            pause = backoff(failures, _SHORTEST_BACKOFF, longest)
            failures += 1
            # A caller's need cuts the wait short, but never below the shortest.
            await asyncio.sleep(_SHORTEST_BACKOFF)
            with anyio.move_on_after(pause - _SHORTEST_BACKOFF):
                await self._needed.wait()

    async def _run_once(self: Self) -> float:
        """Start the upstream and see it end. Returns how long it was up."""
        failure = None
        try:
            if self._make_room is not None:
                self._make_room(self)
            began = self._starting_since = self._loop.time()
            connection, peer = await self._dialer.dial(self._listener_for(self))
            await self._subscriptions.restore(connection, peer)
            if not connection.usable:
                await asyncio.shield(connection.ended)
                raise connection.why_ended()
        except NotTaken as error:
            failure = error
        except Exception:
            logger.exception("Starting %s failed unexpectedly", self._name)
            failure = NotTaken(f"Server {self._name} did not start.")
        # A stop that came just as the start ended has not interrupted it, and must not be undone.
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._starting_since = None
        self._needed.clear()
        self._wake_callers()
        if failure is not None:
            self._failure = failure
            self._report(failure)
            return 0
        up_since = self._loop.time()
        self._connection = connection
        connection.contact_listeners.append(self._listener_for(self).changed)
        self.started_in = up_since - began
        if self.peer is None:
            self.last_used = up_since
        self._note_handshake(connection, peer)
        await asyncio.shield(connection.ended)
        self._connection = None
        self._report(connection.why_ended())
        return self._loop.time() - up_since

    def _report(self: Self, down: NotTaken) -> None:
        """A warning is copied to the client's stderr, and `problem` to the journal."""
        if self._down is None or down.for_operator != self._down.for_operator:
            logger.warning("%s", down.message if is_delegate(self._stderr_reader) else down.for_operator)
        self._down = down
        self.problem = down.message if self.keeps_digests else down.for_operator
        self._listener_for(self).changed()

    def _note_handshake(self: Self, connection: UpstreamConnection, peer: Peer) -> None:
        again, missed = self.peer is not None, self._failure is not None or self.left_out
        self.peer, self.problem, self._failure = peer, None, None
        self._down, self.left_out = None, False
        self.generation += 1
        self._listener_for(self).changed()
        self._restarted |= again and (self.entry.transport == "stdio" or not peer.modern)
        if again or missed:
            for notice in LIST_CHANGES:
                kind = notice.split("/")[1]
                if kind == "tools" or kind in peer.capabilities:
                    tell(connection.router.listener, notice, {})

    async def _repeat_handshake(self, connection: UpstreamConnection) -> None:
        peer = await self._dialer.new_session(connection)
        await self._subscriptions.restore(connection, peer)
        self._note_handshake(connection, peer)
