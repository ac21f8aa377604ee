"""No task outlives its block, and no error is dropped."""

import anyio
import pytest

from mcp_durable.platform.tasks import owned_tasks

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def fail(error):
    raise error


async def wait_beside(*errors):
    async with owned_tasks() as tasks:
        for error in errors:
            tasks.start_soon(fail, error)
        await anyio.sleep_forever()


async def test_leaving_the_block_ends_its_tasks():
    async with owned_tasks() as tasks:
        sleeper = tasks.start_soon(anyio.sleep_forever)
    assert sleeper.status is anyio.TaskHandle.Status.CANCELLED


async def test_a_lone_error_is_raised_as_itself():
    with pytest.raises(KeyError):
        await wait_beside(KeyError())
    with pytest.raises(KeyError):
        async with owned_tasks(), owned_tasks():
            raise KeyError


async def test_several_errors_are_all_raised():
    with pytest.raises(ExceptionGroup) as raised:
        await wait_beside(KeyError(), OSError())
    assert {type(each) for each in raised.value.exceptions} == {KeyError, OSError}
