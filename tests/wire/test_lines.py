import itertools
import json
import tracemalloc
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_durable.core.jsontext import parse_float
from mcp_durable.wire.lines import EDGE, LineReader, salvage_id
from mcp_durable.wire.messages import Limits, RpcError, parse


def read(chunks, limit):
    seen = []
    reader = LineReader(Limits(limit), seen.append, lambda *oversized: seen.append(oversized))
    for chunk in chunks:
        reader.feed(chunk)
    reader.finish()
    return seen


@given(st.lists(st.text("ab ", max_size=12)), st.sampled_from(["\n", "\r\n"]), st.integers(1, 30))
def test_lines_do_not_depend_on_how_the_bytes_are_cut(lines, newline, step):
    data = newline.join(lines).encode()
    kept = [line.encode() for line in lines if line.strip() or len(line) > 8]
    expected = [line if len(line) <= 8 else (len(line), line, line) for line in kept]
    seen = read([data[at : at + step] for at in range(0, len(data), step)], 8)
    assert [each if isinstance(each, bytes) else (each[0], each[1].rstrip(b"\r"), each[2]) for each in seen] == expected


def test_an_oversized_line_is_not_buffered():
    tracemalloc.start()
    seen = read([b"<", *[b"x" * 2**16] * 500, b">\nnext"], 2**18)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert seen == [(500 * 2**16 + 2, b"<" + b"x" * (EDGE - 1), b"x" * (EDGE - 1) + b">"), b"next"]
    assert peak < 2**20


@pytest.mark.parametrize(
    ("head", "tail", "expected"),
    [
        (b'\xef\xbb\xbf {"jsonrpc": "2.0", "id": 7, "result": {', b"", 7),
        (b'{"id":"a\\"b","params":{"x":tru', b"", 'a"b'),
        (b'{"params":{"id":1,"x":NaNa},"id":2}', b"", 2),
        (b'{"result":{"text":"', b'xx"},"jsonrpc":"2.0","id":9}', 9),
        (b'{"result":{"text":"', b'xx"},"id":"k","jsonrpc":"2.0"}', "k"),
        (b'{"result":' + b"[" * 70_000 + b"]" * 70_000 + b',"id":4}', b"", 4),
        (b'{"result":{"text":"', b'xx","id":9}}', None),
        (b'{"result":{"text":"', b'x,\\"id\\":9}"}', None),
        (b'{"result":{"a":1,"id":9}', b"", None),
        (b'{"jsonrpc":"2.0","id":12', b"", None),
        (b'{"id":true,', b"", None),
        (b'{"id":1.5,', b"", None),
        (b'[{"id":1,', b"", None),
        (b'log: {"id":1,"x":2}', b"", None),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_an_id_is_salvaged_only_when_certain(head, tail, expected):
    assert salvage_id(head, tail) == expected


VALUES = st.recursive(
    st.integers(0, 99) | st.text('id":,{}\\ 1', max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "a", 'b"']), inner),
    max_leaves=8,
)


@given(VALUES, st.permutations(["id", "result", "jsonrpc"]), st.integers(1, 60), st.integers(1, 60))
def test_a_salvaged_id_is_never_another(value, order, head, tail):
    members = {"id": 1234, "result": value, "jsonrpc": "2.0"}
    frame = json.dumps({key: members[key] for key in order}).encode()
    assert salvage_id(frame[:head], frame[-tail:]) in (None, 1234)
    assert salvage_id(frame[:head]) in (None, 1234)


@pytest.mark.parametrize("padding", [0, 100_000])
def test_nesting_is_limited_in_a_frame_of_any_size(padding):
    def nested(levels):
        return b"[" * levels + b'"' + b"x" * padding + b'"' + b"]" * levels

    assert parse(nested(5), Limits(depth=5)) == [[[[["x" * padding]]]]]
    with pytest.raises(RpcError, match="nested 6 levels deep; the limit is 5"):
        parse(nested(6), Limits(depth=5))


PIECES = [
    b"\n",
    b"\r",
    b" ",
    b'"',
    b"\\",
    b"{",
    b"}",
    b"[",
    b"]",
    b",",
    b":",
    b'"id"',
    b"1",
    b"-",
    b"e",
    b"\xff",
    b"NaN",
]
NOISE = st.lists(st.sampled_from([*PIECES, b"\xef\xbb\xbf", b'{"id":', b'"\\ud800"']), max_size=30).map(b"".join)


@given(NOISE, st.lists(st.integers(0, 60)), st.integers(1, 20))
def test_any_bytes_give_the_same_lines_wherever_they_are_cut(data, cuts, limit):
    edges = [0, *sorted(cuts), len(data) + 60]
    assert read([data[start:end] for start, end in itertools.pairwise(edges)], limit) == read([data], limit)


@given(
    NOISE | VALUES.map(lambda value: json.dumps(value).encode()), st.integers(0, 40), st.sampled_from([b"", *PIECES])
)
def test_a_frame_is_parsed_as_the_standard_library_would_or_is_refused(data, at, inserted):
    frame = data[:at] + inserted + data[at:]
    try:
        expected = [json.loads(frame.decode("utf-8-sig"), parse_float=parse_float, parse_constant=int)]
    except ValueError:
        expected = []
    for measured_from in (0, 2**20):  # a large frame takes another path
        with mock.patch("mcp_durable.wire.messages.ALWAYS_FITS", measured_from):
            try:
                assert [parse(frame, Limits(), strict=True)] == expected
            except RpcError:
                assert not expected
    assert isinstance(salvage_id(frame), int | str | None)
