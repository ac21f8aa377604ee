"""The reader of server-sent events beside a plain reading of the WHATWG rules, over any chunking."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_durable.wire.events import EventReader
from mcp_durable.wire.messages import Limits

BOM = b"\xef\xbb\xbf"
WORDS = (
    b"data",
    b"event",
    b"id",
    b"retry",
    b"Data",
    b"",
    b" ",
    b":",
    b"0",
    b"25",
    b"x",
    b"\0",
    b"\xff",
    b"\xc3\xa9",
    BOM,
)
FIELDS = st.sampled_from([b"data:", b"data: ", b"data", b"event: ", b"id: ", b"id", b"retry: ", b":", b"", b""])
VALUES = st.lists(st.sampled_from(WORDS), max_size=3).map(b"".join) | st.sampled_from([b"", b"y" * 598, b"y" * 700])
LINES = st.tuples(FIELDS, VALUES, st.sampled_from([b"\n", b"\r", b"\r\n", b"\n\n", b"\r\n\r\n"])).map(b"".join)
STREAMS = st.tuples(st.sampled_from([b"", BOM]), st.lists(LINES, max_size=12).map(b"".join)).map(b"".join)
CUTS = st.lists(st.integers(0, 9), min_size=1, max_size=8).filter(any)


def by_the_rules(stream):
    """Its events, its last event id, and its reconnection time."""
    events, last_id, retry = [], b"", None
    kind = data = event_id = b""
    for line in re.split(rb"\r\n|\r|\n", stream.removeprefix(BOM))[:-1]:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if not line:
            last_id = event_id
            if data:
                events.append((kind.decode("utf-8", "replace") or "message", data[:-1]))
            kind = data = b""
        elif name == b"event":
            kind = value
        elif name == b"data":
            data += value + b"\n"
        elif name == b"id" and b"\0" not in value:
            event_id = value
        elif name == b"retry" and re.fullmatch(rb"[0-9]+", value):
            retry = int(value) / 1000
    return events, last_id, retry


def as_read(stream, cuts, limit):
    seen = []
    reader = EventReader(Limits(limit), lambda *event: seen.append(event), lambda size, *_: seen.append(size))
    at = turn = 0
    while at < len(stream):
        step = cuts[turn % len(cuts)] ** 2
        reader.feed(stream[at : at + step])
        at, turn = at + step, turn + 1
    return seen, reader.last_id, reader.retry


@settings(max_examples=400)
@given(STREAMS | st.binary(max_size=60), CUTS)
def test_it_reads_what_the_rules_say(stream, cuts):
    events, last_id, retry = by_the_rules(stream)
    messages = [each for each in events if each[1].strip()]  # a blank one is a keep-alive
    assert as_read(stream, cuts, 2**20) == (messages, last_id, retry)


@settings(max_examples=400)
@given(STREAMS, CUTS)
def test_an_event_past_the_limit_costs_only_itself(stream, cuts):
    limit = 600
    stream = re.sub(rb"((?:event|id): )y+", rb"\1y", stream)
    events = [each for each in by_the_rules(stream)[0] if each[1].strip()]
    assert as_read(stream, cuts, limit)[0] == [len(each[1]) if len(each[1]) > limit else each for each in events]
