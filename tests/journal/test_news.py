"""Who hears of a commit that another process makes."""

import errno
import signal

import pytest

from mcp_durable.core import events
from mcp_durable.platform.posix import inotify
from tests.journal.kit import Ear, count_up, facts, joined, send_call

pytestmark = pytest.mark.anyio

DIE_BEFORE_RINGING = """
from mcp_durable.platform.posix import bells
bells._touch = lambda bell: os.kill(os.getpid(), signal.SIGKILL)
await journal.write(lambda tx: (tx.set_fact("test/far", True), tx.workers.ping("w_hearing.1")))
"""


async def worker(journals, name):
    journal = await journals.open()
    journal.enter(name)
    return journal


async def test_a_worker_hears_of_what_concerns_it_and_of_nothing_else(store, journals):
    hearing, neighbour = await worker(journals, "w_hearing"), await worker(journals, "w_neighbour")
    command = await journals.open()
    with hearing.news.listen(ear := Ear()), hearing.news.follow(follower := Ear()):
        await ear.settle(hearing)
        await follower.hears(0)
        await hearing.write(lambda tx: tx.workers.ping("w_hearing.1"))
        await command.write(lambda tx: tx.fact("only looks"))
        call = await neighbour.write(send_call)
        assert await follower.hears()
        assert not await ear.hears(0.2)

        for writer, work in [
            (neighbour, lambda tx: tx.workers.ping("w_hearing.2")),
            (neighbour, lambda tx: tx.record(call, joined(tx.now, worker="w_hearing.1"))),
            (neighbour, lambda tx: tx.append("e_1", events.EnvelopePaused(tx.now, epoch=0))),
            (command, count_up),
        ]:
            await writer.write(work)
            assert await ear.hears()
            while await ear.hears(0.05):
                pass


@pytest.mark.parametrize("start", ["", "journal.enter('w_killed')"], ids=["command", "worker"])
async def test_a_process_that_is_killed_between_its_commit_and_its_ring_is_heard_all_the_same(journals, start):
    hearing = await worker(journals, "w_hearing")
    with hearing.news.listen(ear := Ear()):
        killed, _ = journals.spawn(start + DIE_BEFORE_RINGING)
        assert await ear.hears()
    assert await facts(hearing) == {"far": True}
    assert killed.wait() == -signal.SIGKILL


async def test_a_lock_file_that_someone_removes_does_not_leave_a_worker_deaf(proxy, journals):
    hearing = await worker(journals, "w_hearing")
    with hearing.news.listen(ear := Ear()):
        (proxy.home / "journal.lock").unlink()
        command = await journals.open()
        await ear.settle(hearing)
        await command.write(count_up)
        assert await ear.hears()


async def test_with_no_inotify_to_be_had_it_looks_from_time_to_time(journals, monkeypatch):
    def refuse():
        raise OSError(errno.EMFILE, "too many instances")

    monkeypatch.setattr(inotify, "_libc", refuse)
    hearing = await worker(journals, "w_hearing")
    with hearing.news.listen(ear := Ear()), hearing.news.follow(follower := Ear()):
        for _ in range(2):
            assert await ear.hears()
            assert await follower.hears()
