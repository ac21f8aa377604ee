"""All the upstreams of one worker: which one serves whom, and when one is stopped."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core.plain import printable
from mcp_durable.upstream.connection import UpstreamConnection
from mcp_durable.upstream.contract import ClientProfile, Listener, NotTaken
from mcp_durable.upstream.stdio import Site, StdioConnection
from mcp_durable.upstream.supervisor import Upstream
from mcp_durable.wire.messages import Limits

_LEAVING_CHECK = 0.1


def _askable(client: ClientProfile | None) -> frozenset[str]:
    return client.askable if client else frozenset()


def _serves(upstream: Upstream, client: ClientProfile | None) -> bool:
    """A legacy upstream shapes its tools and questions by the capabilities that it was initialized with."""
    if client is None or upstream.entry.era == "modern" or (upstream.peer and upstream.peer.modern):
        return True
    declared, needed = _askable(upstream.client), _askable(client)
    return declared >= needed if client.modern else declared == needed


class Pool:
    def __init__(
        self,
        *,
        home: Path,
        workspace: Path,
        limits: Limits,
        listener_for: Callable[[Upstream], Listener],
        ancestry: str = "",
        copy_stderr: Callable[[bytes], None] | None = None,
        idle_after: float | None = None,
        most: int | None = None,
    ) -> None:
        """Upstreams unused for `idle_after` seconds are stopped. At most `most` run as processes."""
        self._site = Site(home, workspace, limits, ancestry, copy_stderr)
        self._listener_for = listener_for
        self._idle_after = idle_after
        self._most = most
        self._upstreams: list[Upstream] = []
        self._chosen: dict[tuple[object, ...], Upstream] = {}
        """A client stays with the upstream that it first got, whose memory it may depend on."""
        self._spares: list[tuple[str, UpstreamConnection]] = []
        self._retired: set[Upstream] = set()
        self._released: set[Upstream] = set()
        self._stopping: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    def prestart(self, entries: Iterable[ServerEntry], principal: str) -> None:
        """Spawn processes now. Their handshakes wait for the first `get`, which knows the client."""
        for entry in entries:
            known = [(each.principal, each.entry) for each in self._upstreams if not each.isolation]
            known += [(owner, spare.entry) for owner, spare in self._spares]
            room = self._most is None or len(known) < self._most
            if entry.transport == "stdio" and room and not self._closed and (principal, entry) not in known:
                self._spares.append((principal, StdioConnection(entry, self._site)))

    def get(
        self, entry: ServerEntry, *, principal: str, client: ClientProfile | None = None, isolation: str = ""
    ) -> Upstream:
        key = (entry.name, principal, isolation, client and client.modern, _askable(client))
        upstream = self._chosen.get(key)
        if upstream is None or (upstream.entry is not entry and upstream.entry != entry):
            upstream = self._chosen[key] = self._choose(entry, principal, client, isolation)
        upstream.last_used = asyncio.get_running_loop().time()
        upstream.start()
        return upstream

    def _choose(self, entry: ServerEntry, principal: str, client: ClientProfile | None, isolation: str) -> Upstream:
        for each in self._upstreams:
            if (each.principal, each.isolation, each.entry) == (principal, isolation, entry) and _serves(each, client):
                return each
        spares = [] if isolation else self._take_spares(lambda *whose: whose == (principal, entry))
        upstream = Upstream(
            entry,
            principal,
            site=self._site,
            listener_for=self._listener_for,
            client=client,
            isolation=isolation,
            spare=spares[0] if spares else None,
            make_room=self._make_room,
        )
        if self._closed:
            self._track(upstream.stop(for_good=True))
        else:
            self._upstreams.append(upstream)
            if self._timer is None:
                self._schedule()
        return upstream

    def all(self) -> list[Upstream]:
        """Those that are running or being restarted."""
        return [each for each in self._upstreams if each.supervised]

    def retire(self, keep: Collection[ServerEntry]) -> None:
        """Upstreams of any other entry stop once nothing is in flight on them."""
        kept = list(keep)
        self._retired = {each for each in self._upstreams if each.entry not in kept}
        self._drop_spares(lambda _, entry: entry not in kept)
        self._sweep()

    def release(self, isolation: str) -> None:
        """The upstreams of an isolated envelope stop once nothing is in flight on them."""
        self._released.update(each for each in self._upstreams if isolation and each.isolation == isolation)
        self._sweep()

    async def stop_idle(self) -> None:
        """Stop those unused for `idle_after`, or without one, all that are not busy, until needed again."""
        self._drop_spares(lambda *_: True)
        if self._idle_after is None:
            for upstream in self.all():
                if not upstream.busy:
                    self._track(upstream.stop())
        self._sweep()
        await self._settle()

    async def close(self) -> None:
        self._closed = True
        self._drop_spares(lambda *_: True)
        self._remove(set(self._upstreams))
        self._schedule()
        await self._settle()

    def _make_room(self, newcomer: Upstream) -> None:
        if self._most is None or newcomer.entry.transport != "stdio":
            return
        running = [each for each in self._upstreams if each.occupying and each.entry.transport == "stdio"]
        if len(running) + len(self._spares) >= self._most:
            self._drop_spares(lambda *_: True)
        if len(running) < self._most:
            return
        idle = [each for each in running if each.up and not each.busy]
        if not idle:
            raise NotTaken(
                f"Server {printable(newcomer.entry.name)} was not started: the limit of {self._most} "
                "upstream processes is reached, and all are busy. Try again shortly."
            )
        self._track(min(idle, key=lambda each: (each.subscribed, each.last_used)).stop())

    def _take_spares(self, wanted: Callable[[str, ServerEntry], bool]) -> list[UpstreamConnection]:
        taken = [spare for owner, spare in self._spares if wanted(owner, spare.entry)]
        self._spares = [(owner, spare) for owner, spare in self._spares if spare not in taken]
        return taken

    def _drop_spares(self, unwanted: Callable[[str, ServerEntry], bool]) -> None:
        for spare in self._take_spares(unwanted):
            self._track(asyncio.create_task(spare.close()))

    def _remove(self, leaving: set[Upstream]) -> None:
        if not leaving:
            return
        self._upstreams = [each for each in self._upstreams if each not in leaving]
        self._chosen = {key: each for key, each in self._chosen.items() if each not in leaving}
        self._retired -= leaving
        self._released -= leaving
        for upstream in leaving:
            self._track(upstream.stop(for_good=True))

    def _sweep(self) -> None:
        self._remove({each for each in self._retired | self._released if not each.busy})
        if self._idle_after is not None:
            now = asyncio.get_running_loop().time()
            for upstream in self.all():
                if upstream.busy or upstream.subscribed:
                    upstream.last_used = now
                elif now - upstream.last_used >= self._idle_after:
                    self._track(upstream.stop())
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

    def _track(self, task: asyncio.Task[None]) -> None:
        self._stopping.add(task)
        task.add_done_callback(self._stopping.discard)

    async def _settle(self) -> None:
        if self._stopping:
            await asyncio.wait(self._stopping)
