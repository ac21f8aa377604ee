import pytest

from mcp_durable.wire.events import EventReader
from mcp_durable.wire.messages import Limits

STREAM = (
    b"\xef\xbb\xbfevent: endpoint\ndata: /post\n\n: keep-alive\n\nid: 1\nretry: 250\ndata:\n\n"
    b"data:{\ndata: }\n\ndata: 0123456789\n\ndata: 01234\ndata: 56789\n\n"
    b"data: " + b"x" * 40 + b"\n\nid: 2\ndata: cut short"
)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("step", [1, 7, 1000])
def test_events_do_not_depend_on_newlines_or_chunks(newline, step):
    seen, data = [], STREAM.replace(b"\n", newline)
    reader = EventReader(Limits(10), lambda *event: seen.append(event), lambda size, *_: seen.append(size))
    for at in range(0, len(data), step):
        reader.feed(data[at : at + step])
    reader.restart()
    reader.feed(b"data: resumed\n\n")
    messages = [("message", b"{\n}"), ("message", b"0123456789"), 11, 40, ("message", b"resumed")]
    assert seen == [("endpoint", b"/post"), *messages]
    assert (reader.last_id, reader.retry) == (b"1", 0.25)
