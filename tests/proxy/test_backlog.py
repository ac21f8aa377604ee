"""What a backlog keeps for a client that does not read."""

import asyncio

from mcp_durable.core import jsontext
from mcp_durable.gateway.backlog import Backlog, frame_of
from mcp_durable.wire.messages import notification, request


def add(backlog, message):
    backlog.add(frame_of(message, jsontext.encode(message)))


def test_a_flood_pushes_out_no_answer_question_or_other_news():
    async def flooded():
        backlog = Backlog(4000)
        written = backlog.add_answer(b'"answer"')
        for message in (kept := [request(1, "roots/list"), notification("notifications/tools/list_changed")]):
            add(backlog, message)
        add(backlog, quiet := notification("notifications/progress", {"progressToken": "quiet", "progress": 1}))
        for step in range(5000):
            add(backlog, notification("notifications/progress", {"progressToken": "loud", "progress": step}))
            add(backlog, last := notification("notifications/message", {"data": step}))
        left = [jsontext.loads(backlog.take().data) for _ in range(len(backlog))]
        assert (left[:4], left[-1], len(left) < 30) == (["answer", *kept, quiet], last, True)
        assert not written.done()

    asyncio.run(flooded())


def test_notifications_that_all_differ_are_bounded_too():
    backlog = Backlog(1000)
    for number in range(5000):
        add(backlog, notification("notifications/resources/updated", {"uri": f"bank://{number}"}))
    assert len(backlog) < 10
