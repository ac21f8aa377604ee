"""One workspace with its engine and its gateway: all that a worker has for one `serve`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import anyio
from anyio.abc import TaskGroup

from mcp_durable.catalog import forwarded
from mcp_durable.engine import schedule_calls
from mcp_durable.engine.callers import Caller
from mcp_durable.engine.engine import Engine
from mcp_durable.engine.replies import token_lives
from mcp_durable.engine.run.firings import Firings
from mcp_durable.engine.run.mailbox import Mailbox
from mcp_durable.engine.run.presence import Presence
from mcp_durable.engine.run.runner import Runner
from mcp_durable.engine.run.scheduler import Member, Scheduler
from mcp_durable.engine.run.sender import Sender
from mcp_durable.engine.run.shutdown import Shutdown
from mcp_durable.engine.run.waiters import ActiveCalls
from mcp_durable.engine.sessions import StoredSessions
from mcp_durable.engine.workspace import Workspace
from mcp_durable.evidence.logs import Stderr
from mcp_durable.evidence.notify.dispatcher import Dispatcher
from mcp_durable.evidence.service import Evidence
from mcp_durable.gateway.audience import Audience
from mcp_durable.gateway.server import Gateway
from mcp_durable.journal import Journal
from mcp_durable.platform import environments
from mcp_durable.platform.process_groups import Watchdog
from mcp_durable.platform.tasks import TaskPool, logged, owned_tasks
from mcp_durable.tools.directory import ToolDirectory
from mcp_durable.upstream.contract import ServerListener
from mcp_durable.upstream.logins.stores import Logins
from mcp_durable.upstream.pool import Pool
from mcp_durable.upstream.server import Upstream
from mcp_durable.wire.messages import Limits
from mcp_durable.worker.plan import Plan


@dataclass(frozen=True)
class Common:
    """What a worker's workspaces share."""

    journal: Journal
    evidence: Evidence
    dispatcher: Dispatcher
    scheduler: Scheduler
    watchdog: Watchdog


class Proxy:
    def __init__(
        self, tasks: TaskGroup, owner: str, plan: Plan, caller: Caller, common: Common, stderr: Stderr
    ) -> None:
        """`tasks` is the workspace's group, and `owner` the id under which it owns calls."""
        journal, scheduler, catalog = common.journal, common.scheduler, plan.catalog
        settings, for_many = catalog.settings, plan.mode == "http"

        def make_pool(listener_for: Callable[[Upstream], ServerListener]) -> Pool:
            return Pool(
                tasks,
                worker_id=owner,
                watchdog=common.watchdog,
                home=plan.home,
                logins=Logins(plan.home, journal, lambda: workspace.settings),
                workspace=catalog.workspace,
                limits=Limits.of(settings),
                listener_for=listener_for,
                ancestry=catalog.ancestry,
                copy_stderr=stderr,
                stderr_reader=caller.envelope.path if caller.delegated else "/",
                idle_after=settings.upstream_idle if for_many else None,
                most=settings.max_upstreams if for_many else None,
            )

        audience = Audience(tasks, partial(token_lives, journal))
        directory = ToolDirectory(logged(tasks, "Listing tools"), catalog, journal, audience, make_pool)
        workspace = Workspace(TaskPool(tasks, "A call"), directory, plan.load, journal.key, any_folder=for_many)

        presence = Presence(owner, plan.mode, plan.home, plan.started_at, journal, workspace)
        active_calls = ActiveCalls(owner, scheduler.holders)
        sender = Sender(journal, presence, active_calls)
        mailbox = Mailbox(owner, journal)
        runner = Runner(journal, presence, active_calls, sender)
        firings = Firings(journal, presence, partial(schedule_calls.firing, workspace, common.evidence, journal.key))
        engine = Engine(
            workspace, journal, presence, active_calls, sender, runner, scheduler, common.evidence, plan.run
        )

        self.caller, self.workspace, self.presence = caller, workspace, presence
        self.stop_asked = scheduler.stop_asked
        self.member = Member(presence, active_calls, runner, mailbox, firings)
        self.shutdown = Shutdown(journal, presence, active_calls, runner)
        self._common, self._owner, self._settings = common, owner, settings
        self._use_webhooks()
        self._use_notifiers()
        directory.subscribe(self._follow_settings)
        self.gateway = Gateway(tasks, engine, StoredSessions(journal, presence, mailbox), audience, plan.client_timeout)

    def _follow_settings(self) -> None:
        """For those that reload, and are the whole worker's."""
        earlier, settings = self._settings, self.workspace.settings
        self._settings = settings
        if settings.webhooks != earlier.webhooks:
            self._use_webhooks()
        if settings is not earlier:
            self._use_notifiers()
        if settings.store and settings.store != earlier.store:
            self._common.journal.take_password(settings.store.get_secret_value())

    def _use_webhooks(self) -> None:
        catalog = self.workspace.catalog
        environ = environments.merged(catalog.environ, forwarded.network_in(catalog.environ, str(catalog.workspace)))
        self._common.evidence.receivers.use(self._owner, catalog.settings.webhooks, environ)

    def _use_notifiers(self) -> None:
        catalog, dispatcher = self.workspace.catalog, self._common.dispatcher
        network = forwarded.network_in(catalog.environ, str(catalog.workspace))
        dispatcher.use(self._owner, self.workspace.notifiers, catalog.settings, network)
        dispatcher.look_soon()

    def prestart(self) -> None:
        """Spawn the caller's servers while its client is still on its way."""
        if not self.caller.envelope.isolation:
            self.workspace.directory.pool.prestart(self.workspace.catalog.servers.values(), self.caller.principal)

    async def until_stopped(self, work: Callable[[], Awaitable[object]]) -> None:
        """Wait for `work`, unless the worker is told to stop first."""

        async def watch() -> None:
            await self.stop_asked.wait()
            racing.cancel_scope.cancel()

        async with owned_tasks() as racing:
            racing.start_soon(watch)
            await work()

    async def finish_in_flight(self) -> None:
        with anyio.move_on_after(self.workspace.settings.drain_timeout):
            await self.shutdown.finish_in_flight()
            await self.gateway.settled()

    async def drain(self) -> None:
        """With no client: stay for the calls in flight and the work that waits."""

        async def drain() -> None:
            self.presence.draining = True
            await self.gateway.settled()
            await self.shutdown.drain()

        await self.until_stopped(drain)
        await self.finish_in_flight()
