import contextlib
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_durable.catalog.formats import documents
from mcp_durable.core.errors import ConfigError

URL = "http://127.0.0.1:8811/mcp"


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ('{\n// note\n"a": 1\n"b": 2}', 4, "expecting ',' delimiter"),
        ('{"mcpServers": {\n"a": {},\n"a": {}}}', 3, '"a" is a duplicate'),
        ('{\n"a": NaN}', 2, "NaN is not a finite number"),
        ('{\n"a": 1e999}', 2, "not a finite number"),
        ('{\n"a": ' + "9" * 5000 + "}", 2, "not a finite number"),
        ('{\n"a": "C:\\Users"}', 2, "backslash"),
        ("{\n\u201ca\u201d: 1}", 2, "straight double quotes"),
        ('{\n"a": {', 2, "ends too soon"),
        ("{\n/* open", 2, "never closed"),
        ("{\n,}", 2, "not valid JSON"),
        ('"mcpServers": {}', 1, "one object"),
        (b'{\n"a": "caf\xe9"}', 2, "UTF-8"),
        ("", 1, "empty"),
        ("[]", 1, "is an object"),
        ("```json\n{}\n```", 1, "code fence"),
        ('{\n"mcpServers": []}', 2, "must be an object"),
        ('{\n"mcpservers": {}}', 2, 'Did you mean "mcpServers"'),
        ('{"mcpServers": {},\n"durabel": {}}', 2, 'Did you mean "durable"'),
        ('{"mcpServers": {\n"durable": {"tools": {}}}}', 2, "top level"),
        ('{"durable": {\n"hand_of_after": 1}}', 2, 'Did you mean "hand_off_after"'),
        ('{"durable": {"tools": {"a/b": {\n"aproval": true}}}}', 2, 'Did you mean "approval"'),
        (
            '{"durable": {"tools": {"*": {"approval": {"when": {"path": "$.job",\n"greater": 1}}}}}}',
            2,
            '"greater_than"',
        ),
        ('{"durable": {"tools": {"*": {\n"deadline": "soon"}}}}', 2, "is not a duration"),
        ('{"durable": {"webhooks": [\n{"url": "http://h"}]}}', 2, 'needs the key "secret"'),
        ('{"durable": {\n"store": "${MISSING}"}}', 2, "MISSING is not set"),
        ('{"durable": {\n"store": "mysql://me:hunter22@db"}}', 2, "postgresql://"),
        ('{"durable": {\n"stor": "postgresql://me:hunter22@db"}}', 2, 'Did you mean "store"'),
        ('{"durable": {\n"twin_window": "${SECRET}"}}', 2, "is not a duration"),
        ("[mcp_servers.a]\ncommand = x\n", 2, "not valid TOML"),
        ("[mcp_servers.a]\nb = 1\nb = 2\n", 3, "duplicate"),
        ("[mcp_servers.a]\nb =\u00a01\n", 2, "no-break space"),
        ("[mcp_servers.a]\nb = nan\n", 2, "not a finite number"),
        ('# deadlin = 1\n[durable.tools."a/b"]\nhide = true\ndeadlin = 1\n', 4, 'Did you mean "deadline"'),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_file_names_its_line_and_cause(desk, content, line, cause):
    with pytest.raises(ConfigError) as caught:
        desk.load(path := desk.write(content), SECRET="hunter22")
    assert caught.value.message.startswith((f"{path}, line {line}:", f"{path}, line {line},"))
    assert cause in caught.value.message
    assert "hunter22" not in caught.value.message


def test_what_is_no_catalog_is_refused(desk):
    os.truncate(large := desk.write("{}", "large"), documents.MAX_BYTES + 1)
    os.mkfifo(pipe := desk.root / "pipe")
    causes = {
        desk.root: "is a directory",
        desk.root / "absent": "does not exist",
        pipe: "not a regular file",
        large: "33,554,433 bytes, and the limit is 33,554,432",
        desk.write('{"a":' * 101 + "1" + "}" * 101, "deep"): "101 levels",
        desk.write("[" * 100_000, "deeper"): "nested too deeply",
    }
    for path, cause in causes.items():
        with pytest.raises(ConfigError, match=cause):
            desk.load(path)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("npx x", "is an object"),
        ({"comand": "x"}, '"comand" mistyped'),
        ({"command": ""}, "empty"),
        ({"command": "x", "url": URL}, "both"),
        ({"command": "x", "args": "-y"}, "must be a list"),
        ({"command": "x", "args": ["a\0"]}, "NUL"),
        ({"command": "x", "env": {"A": "${MISSING}"}}, "MISSING is not set"),
        ({"command": "x", "envFile": "absent"}, "does not exist"),
        ({"command": "x", "disabled": "true"}, "true or false"),
        ({"command": "x", "trust_annotation": False}, 'Did you mean "trust_annotations"'),
        ({"type": "ws", "url": URL}, "not supported"),
        ({"url": "ftp://me:hunter22@host"}, "URL must look like"),
        ({"url": URL, "headers": {"A": "hunter22\r\nB: 1"}}, "line break"),
        ({"url": URL, "headers": {"A": "${BROKEN}"}}, "line break"),
        ({"url": URL, "headers": {"A: hunter22": ""}}, "header's name"),
        ({"settings": {}}, "extension"),
    ],
)
def test_a_broken_entry_costs_only_itself(desk, body, cause):
    reason = desk.entry(body, BROKEN="hunter22\nB: 1")
    assert cause in reason
    assert "servers.json, line 3" in reason
    assert "hunter22" not in reason


def test_no_content_crashes_the_loader(desk):
    words = "mcpServers mcp servers projects durable tools command args env url type headers oauth transport cwd"
    keys = st.sampled_from([*words.split(), "envFile", "scopes", "auth", "protocolEra", "receipts_key"])
    texts = st.sampled_from(["", "x", "a\0", "\ud800", "${file:\0}", "${A}", "http", "http://[", URL])
    values = st.recursive(
        st.none() | st.booleans() | st.integers() | texts,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=6,
    )

    @given(st.dictionaries(keys, values, max_size=4))
    def check(body):
        for start in ({}, {"command": "x"}, {"url": URL}):
            assert desk.entry(start | body)
        with contextlib.suppress(ConfigError):
            desk.load(desk.write(body))

    check()


def test_the_command_exits_2_with_json(proxy):
    proxy.catalog.write_text('{\n"mcpServers": }')
    error = proxy.cli("servers", "list", status=2)["error"]
    assert error["code"] == "bad_config"
    assert f"{proxy.catalog}, line 2" in error["message"]
