"""All the upstreams of one workspace: which one serves whom, and when one is stopped.

It knows principals, isolation and the limit on processes. It leaves which clients may share one to `sharing`, and
keeping one alive to that upstream. All its tasks run in the task group that it is given, and none is left after
`close`. No failure of an upstream reaches that group. Of those that it has stopped, it remembers only the latest.
"""

import asyncio
import logging
import uuid
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from anyio import TaskHandle
from anyio.abc import TaskGroup

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import printable
from mcp_durable.platform import descriptors
from mcp_durable.platform.process_groups import Watchdog
from mcp_durable.platform.processes import ServerRecords, forget_servers
from mcp_durable.platform.tasks import Subtasks, Task
from mcp_durable.upstream import handshake, sharing
from mcp_durable.upstream.connection import UpstreamConnection
from mcp_durable.upstream.contract import ClientIdentity, NotTaken, ServerListener, UpstreamError
from mcp_durable.upstream.dialer import Dialer
from mcp_durable.upstream.logins.stores import Logins
from mcp_durable.upstream.process import PoolContext
from mcp_durable.upstream.server import Upstream
from mcp_durable.upstream.stdio import StdioConnection
from mcp_durable.wire.messages import Limits

logger = logging.getLogger(__name__)

_LEAVING_CHECK = 0.1
_REMOTE_PER_PROCESS = 4
MOST_STOPPED = 64
"""One that is remembered has its tools at hand, gets its log level back, and tells its caller of the restart."""
_UNFINISHED = (TaskHandle.Status.PENDING, TaskHandle.Status.CANCELLING)


async def _no_session(connection: UpstreamConnection) -> None:
    """A probe begins none, so none can be forgotten."""


class Pool:
    def __init__(
        self,
        tasks: TaskGroup,
        *,
        home: Path,
        workspace: Path,
        limits: Limits,
        listener_for: Callable[[Upstream], ServerListener],
        ancestry: str = "",
        copy_stderr: Callable[[bytes], None] | None = None,
        stderr_reader: str = "/",
        idle_after: float | None = None,
        most: int | None = None,
        worker_id: str | None = None,
        watchdog: Watchdog | None = None,
        logins: Logins | None = None,
    ) -> None:
        """Upstreams unused for `idle_after` seconds are stopped. At most `most` run as processes.
        Four times as many remote ones stay connected, and more only while they are in use.

        `stderr_reader` is the path of the envelope whose holder reads what `copy_stderr` is given.
        With a `worker_id`, what `servers_stopped` needs is kept until `forget_servers` is called for that worker.
        """
        self._group = tasks
        self._tasks = Subtasks(tasks, lambda error: logger.error("Stopping a server failed", exc_info=error))
        self._worker_id = worker_id
        self._records_name = worker_id or uuid.uuid4().hex
        records = ServerRecords(home, self._records_name)
        self.logins = logins or Logins(home)
        self._context = PoolContext(
            home, workspace, limits, records, self.logins, ancestry, copy_stderr, stderr_reader, watchdog or Watchdog()
        )
        self._listener_for = listener_for
        self._idle_after = idle_after
        self._most = most
        self._upstreams: dict[Upstream, None] = {}
        """Oldest first."""
        self._by_user: dict[tuple[str, str], list[Upstream]] = {}
        """By principal and isolation."""
        self._prestarted: list[tuple[str, UpstreamConnection]] = []
        self._retired: set[Upstream] = set()
        self._released: set[Upstream] = set()
        self._stopping: list[Task] = []
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    def prestart(self, entries: Iterable[ServerEntry], principal: str) -> None:
        """Spawn processes now. Their handshakes wait for the first `get`, which knows the client."""
        for entry in entries:
            if entry.transport == "stdio" and not self._siblings(entry, principal, ""):
                self._spawn_ahead(entry, principal)

    def _spawn_ahead(self, entry: ServerEntry, principal: str) -> None:
        waiting = [(owner, connection.entry) for owner, connection in self._prestarted]
        room = self._most is None or len(self.all()) + len(waiting) < self._most
        if room and not self._closed and (principal, entry) not in waiting:
            self._prestarted.append((principal, StdioConnection(self._group, entry, self._context)))

    def get(
        self, entry: ServerEntry, *, principal: str, client: ClientIdentity | None = None, isolation: str = ""
    ) -> Upstream:
        client, siblings = client or ClientIdentity(), self._siblings(entry, principal, isolation)
        upstream = sharing.choose(siblings, client)
        if upstream is None:
            upstream = self._add(entry, principal, client, isolation)
            upstream.roots.asked = client.modern and not client.restored and any(each.roots.asked for each in siblings)
            if outdated := sharing.outdated(siblings, client):
                self._released.update(outdated)
                self._sweep()
        sharing.seat(upstream, client)
        upstream.last_used = asyncio.get_running_loop().time()
        upstream.start()
        return upstream

    def _siblings(self, entry: ServerEntry, principal: str, isolation: str) -> list[Upstream]:
        known = self._by_user.get((principal, isolation), ())
        return [
            each for each in known if each.entry is entry or (each.entry.name == entry.name and each.entry == entry)
        ]

    async def probe(self, entry: ServerEntry, *, principal: str, client: ClientIdentity) -> JsonObject | None:
        """A server's own answer to `server/discover`. Raises `UpstreamError`.

        It begins no upstream, so a legacy server is left waiting for its client's `initialize`. `None` says that the
        server is modern, or that only its upstream's own handshake can tell.
        """
        if entry.transport == "sse" or any(
            each.peer and each.peer.modern for each in self._siblings(entry, principal, "")
        ):
            return None
        if entry.transport == "http":
            answer = await Dialer(self._group, entry, principal, client, self._context, _no_session, None).probe()
            return None if handshake.offers_modern(answer) else answer
        self._spawn_ahead(entry, principal)
        waiting = [each for owner, each in self._prestarted if (owner, each.entry) == (principal, entry)]
        if not waiting:
            return None
        try:
            await waiting[0].open()
            answer = await handshake.probe(waiting[0], client)
        except UpstreamError:
            peer = waiting[0].peer  # there is one if its client has gone on without an answer
            if peer is None:
                self._stop_prestarted(lambda *whose: whose == (principal, entry))
            elif peer.modern:
                return None
            raise
        return None if handshake.offers_modern(answer) else answer

    def connection_ended(self, principal: str, isolation: str, connection_id: str) -> None:
        for upstream in self._by_user.get((principal, isolation), ()):
            if upstream.client_connection == connection_id:
                upstream.orphaned, upstream.roots.has_client = True, False

    def _add(self, entry: ServerEntry, principal: str, client: ClientIdentity, isolation: str) -> Upstream:
        prestarted = [] if isolation else self._take_prestarted(lambda *whose: whose == (principal, entry))
        upstream = Upstream(
            self._group,
            entry,
            principal,
            context=self._context,
            listener_for=self._listener_for,
            client=client,
            isolation=isolation,
            prestarted=prestarted[0] if prestarted else None,
            make_room=self._make_room,
        )
        if self._closed:
            self._track(upstream.stop(for_good=True))
        else:
            self._upstreams[upstream] = None
            self._by_user.setdefault((principal, isolation), []).append(upstream)
            if self._timer is None:
                self._schedule()
        return upstream

    def all(self) -> list[Upstream]:
        """Those that are running or being restarted."""
        return [each for each in self._upstreams if each.supervised]

    def of(self, principal: str) -> list[Upstream]:
        """But for those of its isolated delegates."""
        return list(self._by_user.get((principal, ""), ()))

    def note_login(self, principal: str, server: str) -> None:
        for upstream in self.of(principal):
            if upstream.entry.name == server:
                upstream.try_again_now()

    def principals(self) -> set[str]:
        """Of the upstreams that run, or are remembered."""
        return {principal for principal, _ in self._by_user}

    def isolations(self) -> set[str]:
        return {isolation for _, isolation in self._by_user if isolation}

    def retire(self, keep: Collection[ServerEntry]) -> None:
        """Upstreams of any other entry stop once nothing is in flight on them."""
        kept = list(keep)
        self._retired = {each for each in self._upstreams if each.entry not in kept}
        self._stop_prestarted(lambda _, entry: entry not in kept)
        self._sweep()

    def release(self, isolation: str) -> None:
        """The upstreams of an isolated envelope stop once nothing is in flight on them."""
        self._released.update(each for each in self._upstreams if isolation and each.isolation == isolation)
        self._sweep()

    def note_interrupt(self) -> None:
        """SIGINT has ended the launcher. Directly the servers would have got it, so they do when they are stopped."""
        self._context.interrupted.set()

    async def stop_idle(self) -> None:
        """Stop those unused for `idle_after`, or without one, all that are not busy, until needed again."""
        self._stop_prestarted(lambda *_: True)
        if self._idle_after is None:
            for upstream in self.all():
                if not upstream.busy:
                    self._track(upstream.stop())
        self._sweep()
        await self._wait_until_stopped()

    async def close(self) -> None:
        self._closed = True
        self._stop_prestarted(lambda *_: True)
        self._remove(set(self._upstreams))
        self._schedule()
        await self._wait_until_stopped()
        await self.logins.close()
        if self._worker_id is None:
            forget_servers(self._context.home, self._records_name)

    def _make_room(self, newcomer: Upstream) -> None:
        if self._most is None:
            return
        if newcomer.entry.transport != "stdio":
            self._make_room_for_remote(newcomer, self._most)
            return
        running = [each for each in self._upstreams if each.occupying and each.entry.transport == "stdio"]
        if len(running) + len(self._prestarted) >= self._most:
            self._stop_prestarted(lambda *_: True)
        if len(running) < self._most:
            return
        idle = [each for each in running if each.up and not each.busy]
        if not idle:
            raise NotTaken(
                f"Server {printable(newcomer.entry.name)} was not started: the limit of {self._most} "
                "upstream processes is reached, and all are busy. Try again shortly."
            )
        self._track(sharing.least_missed(idle, running)[0].stop())
        self._forget_stopped()

    def _make_room_for_remote(self, newcomer: Upstream, most_processes: int) -> None:
        """Each may hold a stream open, and so a descriptor. Nothing is refused for this."""
        most = _REMOTE_PER_PROCESS * most_processes
        if limit := descriptors.limit():
            most = min(most, limit // 4)
        connected = [each for each in self._upstreams if each.supervised and each.entry.transport != "stdio"]
        if len(connected) <= most:
            return
        idle = [each for each in connected if each is not newcomer and not (each.busy or each.subscribed)]
        for upstream in sharing.least_missed(idle, connected)[: len(connected) - most]:
            self._track(upstream.stop())
        self._forget_stopped()

    def _take_prestarted(self, wanted: Callable[[str, ServerEntry], bool]) -> list[UpstreamConnection]:
        taken = [connection for owner, connection in self._prestarted if wanted(owner, connection.entry)]
        self._prestarted = [(owner, connection) for owner, connection in self._prestarted if connection not in taken]
        return taken

    def _stop_prestarted(self, unwanted: Callable[[str, ServerEntry], bool]) -> None:
        for connection in self._take_prestarted(unwanted):
            self._track(self._tasks.start(connection.close))

    def _remove(self, leaving: Iterable[Upstream]) -> None:
        for upstream in leaving:
            del self._upstreams[upstream]
            user = upstream.principal, upstream.isolation
            self._by_user[user].remove(upstream)
            if not self._by_user[user]:
                del self._by_user[user]
            self._retired.discard(upstream)
            self._released.discard(upstream)
            self._track(upstream.stop(for_good=True))
            self._listener_for(upstream).forget()

    def _forget_stopped(self) -> None:
        stopped = [each for each in self._upstreams if not (each.supervised or each.busy or each.subscribed)]
        stopped.sort(key=lambda each: each.last_used, reverse=True)
        self._remove(stopped[MOST_STOPPED:])
        self._stopping = [task for task in self._stopping if task.status in _UNFINISHED]

    def _sweep(self) -> None:
        self._remove({each for each in self._retired | self._released if not each.busy})
        if self._idle_after is not None:
            now = asyncio.get_running_loop().time()
            for upstream in self.all():
                if upstream.busy or upstream.subscribed:
                    upstream.last_used = now
                elif now - upstream.last_used >= self._idle_after:
                    self._track(upstream.stop())
        self._forget_stopped()
        self._schedule()

    def _schedule(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._retired or self._released:
            self._timer = asyncio.get_running_loop().call_later(_LEAVING_CHECK, self._sweep)
        elif self._idle_after is not None and self._upstreams:
            pause = max(self._idle_after / 4, _LEAVING_CHECK)
            self._timer = asyncio.get_running_loop().call_later(pause, self._sweep)

    def _track(self, stopping: Task | None) -> None:
        if stopping is not None:
            self._stopping.append(stopping)

    async def _wait_until_stopped(self) -> None:
        for task in list(self._stopping):
            await task.wait()
