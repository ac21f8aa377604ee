"""The count of a text's values, beside a real parser."""

import json
import tracemalloc
from decimal import Decimal
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_durable.core import footprint as module
from mcp_durable.core import jsontext, slices
from mcp_durable.core.footprint import ALWAYS_FITS, DECIMAL, MOST_MEMORY, footprint, is_affordable
from mcp_durable.wire.messages import Limits, RpcError, parse
from tests.support.shapes import SHAPES, repeated

TRICKY = st.text('[]{},:"\\e \né', max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TRICKY,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TRICKY, inner, max_size=4),
    max_leaves=12,
)


def count(value):
    if not isinstance(value, dict | list):
        return 1
    return 1 + max(1, sum(map(count, value.values() if isinstance(value, dict) else value)))


@given(VALUES, st.integers(1, 40), st.sampled_from([None, 1]), st.booleans())
def test_the_count_is_a_parsers_wherever_the_text_is_cut(value, piece, indent, ensure_ascii):
    text = json.dumps(value, indent=indent, ensure_ascii=ensure_ascii).encode()
    with mock.patch.object(module, "_PIECE", piece):
        assert footprint(text).values == count(json.loads(text))


@pytest.mark.parametrize("shape", SHAPES)
def test_no_shape_takes_much_more_than_its_footprint(shape):
    text = repeated(shape, 200_000)
    tracemalloc.start()
    value = jsontext.loads(text)
    taken = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    decimals = DECIMAL * sum(isinstance(each, Decimal) for each in value)
    estimate = footprint(text).memory + decimals
    assert taken + 2 * len(text) <= 1.1 * estimate
    assert estimate / len(text) <= MOST_MEMORY / ALWAYS_FITS


@given(st.text('a"\\ué😀', max_size=12), st.integers(1, 20), st.booleans())
def test_a_wide_character_is_noticed_wherever_the_text_is_cut(text, piece, ensure_ascii):
    wide = json.dumps(["x" * 500 + text + "😀" + "x" * 500], ensure_ascii=ensure_ascii).encode()
    with mock.patch.object(module, "_PIECE", piece):
        assert footprint(wide).memory > 7000


@given(VALUES | st.text() | st.decimals(allow_nan=False) | st.just(["\ud800", 1e22, -0.0]), st.integers(1, 5))
def test_a_digest_made_in_parts_is_that_of_the_canonical_form(value, at_once):
    value = jsontext.loads(jsontext.encode({"b": value, "a": [value]}))
    with mock.patch.object(jsontext, "_AT_ONCE", at_once), mock.patch.object(slices, "SLICE", at_once):
        assert jsontext.digest(value, b"key") == jsontext.bytes_digest(jsontext.canonical(value), b"key")


@pytest.mark.parametrize("last", [b"0", b"NaN"])
def test_numbers_that_no_float_holds_count_for_more(last):
    assert len(jsontext.CountingLoader(2).loads(b"[1e999,1e999,0.5,%s]" % last)) == 4
    loader = jsontext.CountingLoader(2)
    loader.loads(b"[%s,1e999]" % last)
    with pytest.raises(jsontext.TooManyDecimals):
        loader.loads(b"[%s,1e999,1e999]" % last)


def test_brackets_inside_a_string_are_not_values():
    inner = '[[],{"a":"\\\\"},' * 1_000_000
    assert parse(json.dumps([inner]).encode(), Limits()) == [inner]
    assert (is_affordable("[]," * 5_000_000), is_affordable(json.dumps(inner))) == (False, True)


def test_the_limit_rises_with_the_size_limit():
    text = b"[" + b"0," * 7_000_000 + b"0]"
    with pytest.raises(RpcError, match=r"14000003 bytes, and its first \d+ or so values.*the limit is 300000000"):
        parse(text, Limits())
    assert len(parse(text, Limits(size=2**27))) == 7_000_001


@given(st.integers(1, 10**16), st.integers(0, 16), st.none() | st.integers(-330, 310))
def test_a_number_keeps_its_value_however_short_it_is(digits, point, exponent):
    text = f"{Decimal(digits).scaleb(-point):f}" + ("" if exponent is None else f"e{exponent}")
    assert Decimal(str(jsontext.parse_float(text))) == Decimal(text)
