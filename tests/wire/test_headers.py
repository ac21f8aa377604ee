import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.shared.inbound import encode_header_value

from mcp_durable.wire.headers import mirrored, mismatch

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
