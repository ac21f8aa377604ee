"""JSON that is read and written in steps, beside the same in one. The slices here are a few bytes long."""

import asyncio
import json
import weakref
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from unittest import mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mcp_durable.core import jsontext, plain, slices
from mcp_durable.core.slices import LARGE, at_once
from mcp_durable.wire import events, messages
from mcp_durable.wire.large import reading, writing
from mcp_durable.wire.large.turns import InOrder
from mcp_durable.wire.large.values import is_large
from mcp_durable.wire.messages import Limits, RpcError

TEXTS = st.text(st.sampled_from([*'[]{},:"\\u d8\n\x7fé€😀', "\ud83d", "\ude00"]), max_size=30)
ODD_NUMBERS = st.sampled_from([1e22, 1e-7, -0.0, 2**70, Decimal("1e999"), Decimal("0.10000000000000001")])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | ODD_NUMBERS | TEXTS,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(TEXTS, inner, max_size=5),
    max_leaves=20,
)
FRAGMENTS = st.sampled_from(
    [
        *(bytes([byte]) for byte in b'[]{},:"\\ \n0-\x00\x0b\xff\xf0\x9f\x80'),
        *(b'"a":', b'"a":1,', b"NaN", b"-Infinity", b"1e999", b"true", b"\\u", b"\\ud83d", b"\\ude00", b"[" * 9),
    ]
)
SIZES = st.integers(1, 80)


@st.composite
def texts(draw):
    """JSON as people write it, nested at any depth, and now and then spoilt."""
    value = draw(VALUES)
    for key in draw(st.lists(st.none() | TEXTS, max_size=12)):
        value = [value, 1] if key is None else {key: value}
    escaped = json.dumps(value, default=str, indent=draw(st.sampled_from([None, 2]))).encode()
    text = bytearray(draw(st.sampled_from([escaped, jsontext.encode(value)])))
    for fragment in draw(st.lists(FRAGMENTS, max_size=2)):
        place = draw(st.integers(0, len(text)))
        text[place : place + draw(st.integers(0, 1))] = fragment
    return draw(st.sampled_from([bytes(text), text]))


@contextmanager
def slices_of(size):
    with (
        mock.patch.multiple(reading, SLICE=size, _LEAST_REACH=1),
        mock.patch.object(writing, "SLICE", size),
        mock.patch.object(slices, "SLICE", size),
    ):
        yield


def outcome(parse):
    """A `repr` tells 1 from 1.0 and from true, and has the order of the keys."""
    try:
        return repr(parse())
    except ValueError:
        return "not JSON"


@given(texts(), SIZES, st.booleans())
@example(b'{"a":[1],"b":2,"a":"%s","b":3}' % (b"x" * 40), 10, False)
@example(b"[1,2,]", 4, False)
@example(b"[1,  ,2]", 3, False)
@example(b'[{"a":1]}', 80, False)
def test_a_text_is_read_as_it_would_be_whole(text, size, strict):
    load = partial(jsontext.loads, strict=strict)
    with slices_of(size):
        in_steps = outcome(lambda: at_once(reading.Reader(text, load, 200).read()))
    assert in_steps == outcome(partial(load, text))


@pytest.mark.parametrize(
    "character", [b"\\\\", b'\\"', b"\\u00e9", b"\\ud83d\\ude00", b"\\ud83d", "😀".encode(), b"\xf0"]
)
def test_a_string_may_be_cut_anywhere(character):
    for ahead in range(14):
        text = b'"%s%s"' % (b"x" * ahead, character * 12)
        with slices_of(1):
            assert at_once(reading.Reader(text, jsontext.loads, 200).read()) == jsontext.loads(text)


@given(VALUES, st.integers(0, 14), st.integers(1, 16), SIZES)
def test_nesting_past_the_limit_is_counted_exactly(value, levels, limit, size):
    text = b"[0," * levels + jsontext.encode(value) + b"]" * levels
    with slices_of(size):
        reader = reading.Reader(text, jsontext.loads, limit)
        depth = jsontext.depth(at_once(reader.read()))
    assert max(reader.depth, limit) == max(depth, limit)


@given(VALUES, SIZES)
def test_a_value_is_written_and_digested_as_it_would_be_whole(value, size):
    whole = jsontext.encode(value)
    with slices_of(size):
        written = at_once(writing.encode(value))
        assert at_once(writing.digest(value, b"key")) == jsontext.bytes_digest(jsontext.canonical(value), b"key")
        assert at_once(writing.bytes_digest(whole, b"key")) == jsontext.bytes_digest(whole, b"key")
    if b"\\ud" in whole:  # beside a lone surrogate the other encoder is used, which writes 1e22 as 1e+22
        assert jsontext.loads(written) == jsontext.loads(whole)
    else:
        assert written == whole


@given(st.lists(st.sampled_from([b"mcpd_", b"a" * 32, b"a" * 64, b"mcp", b"d_", b"x"])), SIZES)
def test_a_token_is_blanked_wherever_it_is_cut(parts, size):
    text = b"".join(parts)
    pieces = (text[start : start + size] for start in range(0, len(text), size))
    assert b"".join(plain.pieces_without_tokens(pieces)) == plain.without_tokens(text)


@given(st.lists(st.sampled_from([b"data:", b" ", b"\n", b"\r\n", b"id:", b"xxxxxxx"])), st.integers(1, 9), SIZES)
def test_a_long_event_is_the_same_when_it_is_added_as_it_comes(parts, size, limit):
    def read(long_from):
        seen, stream = [], b"".join(parts)
        reader = events.EventReader(Limits(limit), lambda *event: seen.append(event), lambda *ends: seen.append(ends))
        with mock.patch.object(events, "LARGE", long_from):
            for start in range(0, len(stream), size):
                reader.feed(stream[start : start + size])
        reader.finish()
        return seen

    assert read(8) == read(LARGE)


@pytest.mark.parametrize("item", [b"[]", b'{"id":1}', b'"%s"' % (b"x" * LARGE), b"[" * 50 + b"]" * 50], ids=len)
def test_no_step_takes_much_more_than_a_slice(item):
    text, sizes = b'{"rows":[%s]}' % b",".join([item] * (2 * LARGE // len(item) + 1)), []

    def load(part):
        sizes.append(len(part))
        return jsontext.loads(part)

    value = at_once(reading.Reader(text, load, 200).read())
    sizes += map(len, slices.pieces(value, jsontext.encode))
    assert is_large(value)
    assert max(sizes) <= 2 * slices.SLICE


@pytest.mark.parametrize(("levels", "said"), [(400, None), (401, "nested 401 levels"), (5000, "more than 400")])
def test_a_large_message_may_be_nested_up_to_the_limit(levels, said):
    text = b"[" * levels + b'"%s"' % (b"x" * LARGE) + b"]" * levels
    if said is None:
        assert at_once(writing.encode(messages.parse(text, Limits(depth=400)))) == text
        return
    with pytest.raises(RpcError, match=said):
        messages.parse(text, Limits(depth=400))


@pytest.mark.anyio
async def test_a_large_value_is_freed_in_steps_and_spares_what_is_still_used():
    value = messages.parse(b"[%s]" % b",".join([b'{"id":[1]}'] * LARGE), Limits())
    kept, value[0] = value[-1], (first := set())
    is_there = weakref.ref(first)
    del value, first
    passes = 0
    while is_there() is not None and passes < 10_000:
        passes += 1
        await asyncio.sleep(0)
    assert 10 < passes < 10_000
    assert kept == {"id": [1]}


@pytest.mark.anyio
async def test_what_comes_behind_a_large_message_waits_for_it_also_when_the_stream_ends():
    def large():
        while not may_end:
            yield
        done.append("large")

    in_order, done, may_end = InOrder(), [], False
    in_order.call(done.append, "before")
    in_order.add(large())
    in_order.call(done.append, "behind")
    catching_up = asyncio.ensure_future(in_order.catch_up())
    await asyncio.sleep(0)
    catching_up.cancel()
    await asyncio.wait([catching_up])
    assert done == ["before"]
    may_end = True
    in_order.catch_up_now()
    in_order.call(done.append, "after")
    assert done == ["before", "large", "behind", "after"]
