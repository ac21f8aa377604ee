import asyncio

import pytest

from mcp_durable.platform.tasks import owned_tasks
from tests.upstream.kit import World, until


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def world(proxy):
    """Pools and servers for one test. Whatever the test did, closing them must leave no task behind."""
    before = asyncio.all_tasks()
    async with owned_tasks() as tasks:
        world = World(proxy, tasks)
        yield world
        await world.close()
        await until(lambda: not [task for task in asyncio.all_tasks() - before if "Subtasks" in task.get_name()])
