"""JSON, units and trace context, as text and back."""

import hashlib
import json
import math
from decimal import Decimal

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mcp_durable.core import jsontext, tracing, units

# A high surrogate is left out here, since one before a low one is, in JSON, the character that the two encode.
TEXT = st.text(st.characters() | st.sampled_from('\udc00\0\n"\\\u2028'), max_size=8).filter(
    lambda text: not any("\ud800" <= each < "\udc00" for each in text)
)
LEAVES = st.none() | st.booleans() | st.integers(-(2**200), 2**200) | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(LEAVES | TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=8)


@given(VALUES)
def test_a_value_comes_back_as_it_was_from_one_line_of_utf8(value):
    line = jsontext.encode(value)
    assert "\n" not in line.decode("utf-8")
    assert jsontext.line(value) == line + b"\n"
    for back in (jsontext.loads(line), json.loads(line), jsontext.loads(jsontext.dumps(value, indent=1))):
        assert repr(back) == repr(value)


@given(st.from_regex(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?([eE][+-]?[0-9]{1,3})?", fullmatch=True))
def test_no_number_is_rounded(number):
    assert Decimal(jsontext.encode(jsontext.loads(number)).decode()) == Decimal(number)


@pytest.mark.parametrize("text", [rb'"\ud800"', rb'{"\udfff":"a\ud800b"}', b"18446744073709551617", b"-0.0"])
def test_awkward_text_is_kept_byte_for_byte(text):
    assert jsontext.encode(jsontext.loads(text)) == text


@pytest.mark.parametrize("number", ["NaN", "Infinity", "-Infinity", "1E+999", "9" * 5000], ids=lambda text: text[:9])
def test_a_number_that_no_float_holds_is_written_as_it_was_read(number):
    text = f'{{"a":[{number}]}}'
    value = jsontext.loads(text)
    assert value == jsontext.loads(text)
    written = jsontext.encode(value), jsontext.line(value)[:-1], jsontext.canonical(value)
    assert {*written, jsontext.dumps(value).encode()} == {text.encode()}


@pytest.mark.parametrize("number", ["1e" + "9" * 30, "-1e" + "9" * 30, "1e-" + "9" * 30])
def test_an_endless_exponent_means_to_a_parser_what_it_did(number):
    assert json.loads(jsontext.encode(jsontext.loads(number)), parse_constant=pytest.fail) == float(number)


def test_a_digest_ignores_only_key_order_and_the_form_of_a_whole_number():
    def digest(text, key=b"key"):
        return jsontext.digest(jsontext.loads(text), key)

    assert digest('{"a": [1], "b": "\\u00e9"}') == digest('{"b":"é","a":[1.0]}')
    different = ["1", "true", '"1"', "[1]", "null", "9007199254740992", "9007199254740993", "1.00000000000000000001"]
    assert len(set(map(digest, different))) == len(different)
    assert digest("1") != digest("1", b"another key")


def test_quantities():
    durations = {"250ms": 0.25, " 50 S ": 50, "15m": 900, "1.5h": 5400, "3d": 259200, "7": 7, 0: 0, 2.5: 2.5}
    assert {each: units.parse_duration(each) for each in durations} == durations
    assert [units.parse_size(each) for each in ("500MB", "64MiB", 10)] == [5 * 10**8, 2**26, 10]


@pytest.mark.parametrize("value", [-1, "-1s", math.nan, math.inf, True, None, "", "1w", "1h30m", "1e3", 10**400, [1]])
def test_what_is_not_a_quantity(value):
    for parse in (units.parse_duration, units.parse_size):
        with pytest.raises(ValueError, match="such as"):
            parse(value)


@given(st.integers(0, 2 * 10**11))
def test_a_moment_comes_back_from_its_text(seconds):
    assert units.parse_moment(units.iso(seconds)) == seconds


def test_a_moment_with_no_zone_is_utc_and_nonsense_is_refused():
    assert {units.parse_moment(each) for each in ("1970-01-02", "1970-01-02T01:00+01:00")} == {units.DAY}
    for value in ("tomorrow", 5, None, "0001-01-01T00:00+14:00", "9999-12-31"):
        with pytest.raises(ValueError, match="ISO 8601"):
            units.parse_moment(value)


TRACE, SPAN = "a1" * 16, "b2" * 8


def test_trace_context():
    for flags, sampled in (("00", False), ("01", True)):
        context = tracing.parse(header := f"00-{TRACE}-{SPAN}-{flags}", "a=b")
        assert (context, context.traceparent()) == (tracing.TraceContext(TRACE, SPAN, sampled, "a=b"), header)
    assert tracing.parse(f"01-{TRACE}-{SPAN}-03-more").traceparent() == f"00-{TRACE}-{SPAN}-01"
    for tracestate in ("a=b\r\nx: y", "a=b\n", "é", "", "a" * 8193, 5):
        assert tracing.parse(f"00-{TRACE}-{SPAN}-01", tracestate).tracestate is None


@pytest.mark.parametrize(
    "traceparent",
    [
        None,
        f"ff-{TRACE}-{SPAN}-01",
        f"00-{TRACE}-{SPAN}-01-more",
        f"00-{TRACE.upper()}-{SPAN}-01",
        f"00-{'0' * 32}-{SPAN}-01",
        f"00-{TRACE}-{'0' * 16}-01",
        f"00-{TRACE[1:]}-{SPAN}-01",
    ],
)
def test_a_malformed_traceparent_starts_a_new_trace(traceparent):
    assert tracing.parse(traceparent) is None


ASCII = st.text(st.characters(max_codepoint=127), max_size=8)
PLAIN = st.recursive(LEAVES | ASCII, lambda inner: st.lists(inner) | st.dictionaries(ASCII, inner), max_leaves=4)


@given(VALUES | PLAIN)
@example(["\x7f", "".join(map(chr, range(127)))])
@example([1e-7, 1e22])
def test_the_canonical_form_is_the_standard_librarys_whichever_encoder_writes_it(value):
    whole = json.loads(json.dumps(value), parse_float=lambda text: int(x) if (x := float(text)).is_integer() else x)
    assert jsontext.canonical(value) == json.dumps(whole, separators=(",", ":"), sort_keys=True).encode()


def test_the_digest_that_journals_hold_never_changes():
    value = jsontext.loads('{"b": [1.0, 2.5, 1e22, 0.1234567890123456789012], "a": "\\u00e9\\ud800", "c": null}')
    written = b'{"a":"\\u00e9\\ud800","b":[1,2.5,10000000000000000000000,0.1234567890123456789012],"c":null}'
    assert jsontext.canonical(value) == written
    assert jsontext.digest(value, b"key") == hashlib.blake2b(written, key=b"key", digest_size=16).hexdigest()
