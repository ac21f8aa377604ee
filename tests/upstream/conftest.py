import asyncio

import pytest

from tests.upstream.kit import World


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def world(proxy):
    """Pools and servers for one test. Whatever the test did, closing them must leave no task behind."""
    before = asyncio.all_tasks()
    world = World(proxy)
    yield world
    await world.close()
    ours = [task for task in asyncio.all_tasks() - before if "mcp_durable/upstream" in repr(task)]
    assert not ours
