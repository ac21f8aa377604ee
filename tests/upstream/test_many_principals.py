"""What a worker holds for its upstreams follows the principals that are active, not all there have ever been."""

import gc
import weakref

import pytest

from mcp_durable.catalog.loading import load_catalog
from mcp_durable.gateway.audience import Audience
from mcp_durable.journal import Journal
from mcp_durable.platform.tasks import logged
from mcp_durable.tools.directory import ToolDirectory, Viewpoint
from mcp_durable.upstream.pool import MOST_STOPPED, Pool
from mcp_durable.wire.messages import Limits
from tests.upstream.entries import raw
from tests.upstream.kit import LEGACY, call, until

pytestmark = pytest.mark.anyio


async def test_nothing_is_kept_for_principals_and_isolated_envelopes_that_have_left(world):
    proxy = world.proxy
    path = proxy.configure(raw(proxy, transport="http"))
    catalog = load_catalog([path], home=proxy.home, workspace=proxy.workspace, environ={})
    journal = await Journal.open(proxy.home, catalog.settings)

    def make_pool(listener_for):
        place = {"home": proxy.home, "workspace": proxy.workspace}
        return Pool(world.tasks, **place, limits=Limits(), listener_for=listener_for, idle_after=0.2)

    directory = ToolDirectory(logged(world.tasks, "Listing"), catalog, journal, Audience(world.tasks, None), make_pool)
    kept = weakref.WeakSet()

    async def visit(number):
        at = Viewpoint(f"user {number // 2}", "e_1" if number % 2 else "", LEGACY)
        view = await directory.listing(at)
        assert view.tools["raw__read"].fresh
        kept.update((view, view.servers[0], view.servers[0].upstream))

    for number in range(MOST_STOPPED + 20):
        await visit(number)
    await until(lambda: not directory.pool.all())
    await directory.pool.stop_idle()
    gc.collect()
    assert len(kept) <= 3 * MOST_STOPPED
    await visit(0)
    await directory.pool.close()
    await journal.close()


async def test_only_so_many_idle_remote_upstreams_stay_connected(world):
    pool, entry = world.pool(most=1, idle_after=600), world.bank(transport="http")
    working = pool.get(entry, principal="busy")
    await working.ready()
    call(working, "echo", {"gate": "/never"})
    for number in range(6):
        await pool.get(entry, principal=f"user {number}").ready()
    assert [each.principal for each in pool.all()] == ["busy", "user 3", "user 4", "user 5"]
