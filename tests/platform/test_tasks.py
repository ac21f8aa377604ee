"""No task outlives its block, and no error is dropped."""

import asyncio

import anyio
import pytest

from mcp_durable.platform import tasks as tasks_module
from mcp_durable.platform.tasks import TaskPool, owned_tasks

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


def test_a_pool_starts_work_in_order_outlasts_its_faults_and_keeps_no_task(caplog, monkeypatch):
    monkeypatch.setattr(tasks_module, "_SPARE_FOR", 0.05)
    began = []

    async def work(number):
        began.append(number)
        if number % 3 == 1:
            raise ValueError(number)
        if number % 3 == 2:
            (cancelled := asyncio.get_running_loop().create_future()).cancel()
            await cancelled

    async def main():
        async with owned_tasks() as group:
            pool = TaskPool(group, "Working")
            for numbers in (range(3), range(3, 9)):  # the second batch finds spare tasks for half of it
                for number in numbers:
                    pool.start(work, number)
                await pool.wait()
            with anyio.fail_after(10):
                while len(asyncio.all_tasks()) > 1:
                    await anyio.sleep(0.01)
            pool.start(anyio.sleep_forever)
            await anyio.sleep(0)

    asyncio.run(main())
    assert began == list(range(9))
    assert [record.exc_info[1].args for record in caplog.records] == [(1,), (4,), (7,)]
