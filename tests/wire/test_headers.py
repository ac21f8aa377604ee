import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.shared.inbound import encode_header_value

from mcp_durable.wire.headers import is_plain, mirrored, mismatch
from tests.support.protocol import decode_header

SCHEMA = {
    "properties": {
        "value": {"x-mcp-header": "Value"},
        "inner": {"properties": {"flag": {"type": "boolean", "x-mcp-header": "Flag"}}},
        "bad": {"x-mcp-header": "Not\r\nA name"},
        "anything": True,
    }
}


def sent(params):
    return {name.lower(): value for name, value in mirrored("tools/call", params, SCHEMA).items()}


def test_what_is_mirrored():
    params = {"name": "t", "arguments": {"value": 42.0, "inner": {"flag": False}, "bad": "x"}}
    expected = {"Mcp-Method": "tools/call", "Mcp-Name": "t", "Mcp-Param-Value": "42", "Mcp-Param-Flag": "false"}
    assert mirrored("tools/call", params, SCHEMA) == expected
    assert set(sent({"name": "t", "arguments": {"value": None, "inner": 3}})) == {"mcp-method", "mcp-name"}
    assert mirrored("tasks/get", {"taskId": "k"}, None)["Mcp-Name"] == "k"
    assert mirrored("resources/read", {"uri": "a://b"}, None)["Mcp-Name"] == "a://b"
    assert mirrored("tools/list", {"name": "t"}, None) == {"Mcp-Method": "tools/list"}


@given(st.text() | st.sampled_from(["=?base64?YQ==?=", " a", "a\r\nb"]))
def test_text_is_encoded_as_the_sdk_does_and_read_back(text):
    params = {"name": text, "arguments": {"value": text}}
    assert sent(params)["mcp-param-value"] == encode_header_value(text)
    assert mismatch(sent(params), "tools/call", params, SCHEMA) is None


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"mcp-param-value": "42.0", "mcp-name": " t ", "mcp-param-unknown": "x"}, None),
        ({"mcp-param-value": "=?base64?NDI=?="}, None),
        ({"mcp-param-value": "43"}, "does not match"),
        ({"mcp-param-value": None}, "missing"),
        ({"mcp-param-flag": "true"}, "does not match"),
        ({"mcp-method": "TOOLS/CALL"}, "does not match"),
        ({"mcp-name": None}, "missing"),
        ({"mcp-name": "=?base64?dA?="}, "invalid"),
        ({"mcp-name": "é"}, "invalid"),
    ],
)
def test_a_server_checks_headers_against_the_body(change, complaint):
    params = {"name": "t", "arguments": {"value": 42}}
    headers = {name: value for name, value in (sent(params) | change).items() if value is not None}
    found = mismatch(headers, "tools/call", params, SCHEMA)
    assert found is None if complaint is None else complaint in found


ANY_VALUE = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just([]) | st.just({})


@given(ANY_VALUE, ANY_VALUE)
def test_whatever_is_mirrored_can_stand_in_a_header_and_agrees_with_its_body(name, value):
    params = {"name": name, "arguments": {"value": value}}
    assert all(map(is_plain, sent(params).values()))
    assert mismatch(sent(params), "tools/call", params, SCHEMA) is None


@given(
    st.text(), st.text("0123456789.-e=?base64YQ \t\xe9", max_size=16), st.integers(0, 99) | st.text("YQa1", max_size=2)
)
def test_a_header_agrees_only_if_it_says_what_the_body_does(noise, given, value):
    params = {"name": "t", "arguments": {"value": value}}
    for text in (noise, given, f"=?base64?{given}?="):
        if mismatch(sent(params) | {"mcp-param-value": text}, "tools/call", params, SCHEMA) is None:
            said = decode_header(text.strip(" \t"))
            assert (said if isinstance(value, str) else float(said)) == value
