"""Which rule is in force: by hints, from a pack, and as `rules` tells it."""

import json

import pytest

from mcp_durable.catalog.install import asking
from mcp_durable.catalog.loading import load_catalog
from mcp_durable.catalog.settings import Settings
from mcp_durable.core import hints
from mcp_durable.core.errors import ConfigError
from mcp_durable.tools.explaining import rules_in_force
from tests.holds.kit import begin, collect, stands
from tests.installs.kit import Editor
from tests.undo.kit import REFERENCE_NAME, notebook

PACKED = {"capture", "compensate"}


def tool(name, *arguments, required=(), **annotations):
    schema = {"type": "object", "properties": {each: {} for each in arguments}, "required": list(required)}
    return {"name": name, "inputSchema": schema, "annotations": annotations}


def in_force(*changed, durable=None, name=REFERENCE_NAME, trusted=True):
    """By tool, for an early release of the filesystem server, which had no annotations."""
    tools = [tool("get_file_info", "path"), tool("read_text_file", "path"), tool("write_file", "path", "content")]
    listing = {"peer": {"info": {"name": name}}, "tools": [*tools, *changed], "trust_annotations": trusted}
    return {each["tool"]: each for each in rules_in_force(Settings.model_validate(durable or {}), "files", listing)}


def loaded(tmp_path, *sections):
    paths = [tmp_path / f"{number}.json" for number in range(len(sections))]
    for path, section in zip(paths, sections, strict=True):
        path.write_text(json.dumps({"durable": section}))
    return load_catalog(paths, home=tmp_path, workspace=tmp_path).settings


def test_a_pack_brings_effects_and_undos_and_no_approval():
    found = in_force(tool("wipe", "path"))
    assert [found[name]["effect"] for name in ("read_text_file", "write_file", "wipe")] == [
        "read",
        "idempotent",
        "write",
    ]
    assert found["write_file"]["rule"].keys() == {"effect", *PACKED}
    assert ["destructive" in found[name]["hints"] for name in ("read_text_file", "write_file")] == [False, True]


@pytest.mark.parametrize(
    ("changed", "options"),
    [
        ((), {"name": "another-server"}),
        ((), {"trusted": False}),
        ((), {"durable": {"packs": False}}),
        ((), {"durable": {"packs": {"filesystem": False}}}),
        ((tool("write_file", "path", "content", "mode"),), {}),
        ((tool("write_file", "file", "content"),), {}),
    ],
)
def test_where_a_pack_says_nothing(changed, options):
    assert in_force(*changed, **options)["write_file"]["rule"] == {"effect": "write"}


@pytest.mark.parametrize(
    ("changed", "durable"),
    [
        (tool("read_text_file", "path", readOnlyHint=False), {}),
        (tool("read_text_file", "path", "head", required=["head"]), {}),
        (tool("read_text_file", "path", "encoding"), {}),
        (tool("other"), {"record": "digests"}),
        (tool("other"), {"tools": {"files/*": {"capture": None}}}),
        (tool("other"), {"tools": {"files/*": {"no_undo": "we keep backups"}}}),
    ],
)
def test_where_a_pack_captures_nothing_and_says_why(changed, durable):
    rule = in_force(changed, durable=durable)["write_file"]["rule"]
    assert (any(map(rule.get, PACKED)), "no_undo" in rule) == (False, True)


def test_the_users_keys_and_the_tools_own_hints_win_over_a_pack():
    own = {"tools": {"files/write_file": {"effect": "write", "compensate": {"tool": "revert"}}}}
    assert in_force(durable=own)["write_file"]["rule"] == own["tools"]["files/write_file"]
    assert in_force(tool("write_file", "path", "content", idempotentHint=False))["write_file"]["effect"] == "write"


@pytest.mark.parametrize(
    ("pattern", "annotations", "matches"),
    [
        ("*/*[destructive]", {}, True),
        ("*/*[destructive]", {"destructiveHint": "false"}, True),
        ("*/*[destructive]", {"destructiveHint": False}, False),
        ("*/*[destructive]", {"readOnlyHint": True, "destructiveHint": True}, False),
        ("other/*[destructive]", {}, False),
        ("[not read_only, open_world]", {}, True),
        ("*/* [not read_only, open_world]", {"openWorldHint": False}, False),
        ("bank/item[0]", {}, False),
    ],
)
def test_a_pattern_goes_by_hints(pattern, annotations, matches):
    assert hints.selector(pattern).matches("bank/item", hints.of(annotations)) is matches


@pytest.mark.parametrize(
    ("section", "part"),
    [
        ({"tools": {"*/*[destructiveHint]": {"approval": True}}}, "'destructiveHint' is no hint"),
        ({"tools": {"*/*[destructive]": {"pin": True}}}, "cannot have pin"),
        ({"tools": {"a/b": {"capture": {"tool": "c", "value": "$.arguments.x"}}}}, "not in what the read returns"),
        ({"tools": {"a/b": {"capture": {"tool": "c", "arguments": {"x": "$.output.x"}}}}}, "not known before"),
        ({"tools": {"a/b": {"reconcile": {"tool": "c"}}}}, 'needs the key "applied_if"'),
        ({"packs": {"gti": False}}, "'filesystem', 'git' or 'memory'"),
        ({"captures": {"max_size": "1GB"}}, "max_size"),
    ],
)
def test_a_mistake_is_refused_at_load(tmp_path, section, part):
    with pytest.raises(ConfigError, match=part):
        loaded(tmp_path, section)


def test_a_later_file_lifts_no_rule_over_one_that_goes_by_hints(tmp_path):
    first = {"tools": {"a/b": {"approval": False}, "*/*[destructive]": {"approval": True}}}
    settings = loaded(tmp_path, first, {"tools": {"a/b": {"cost": 1}}})
    assert (settings.rule_for("a", "b").approval is not None, settings.rule_for("a", "b").cost) == (True, 1)


@pytest.mark.parametrize(
    "text",
    [
        '{\n  // mine\n  "mcpServers": {}\n}\n',
        '{"durable": {"tools": {"bank/charge": {"approval": {"by": ["role:finance"]}}}}}',
        '{\r\n\t"durable": {\r\n\t\t"tools": {\r\n\t\t\t// why\r\n'
        '\t\t\t"bank/*": {"approval": {"by": ["role:a"]}},\r\n\t\t}\r\n\t}\r\n}',
    ],
)
def test_asking_weakens_no_approval_and_is_taken_out_without_a_trace(tmp_path, text):
    (path := tmp_path / "catalog.json").write_bytes(text.encode())
    assert [asking.turn_on(path), asking.turn_on(path)] == [True, False]
    settings = load_catalog([path], home=tmp_path, workspace=tmp_path).settings
    assert settings.rule_for("files", "wipe").approval
    assert bool(settings.rule_for("bank", "charge").approval.by) == ("bank" in text) == bool(asking.exceptions(path))
    assert [asking.turn_off(path), asking.turn_off(path)] == [True, False]
    assert path.read_bytes() == text.encode()


def test_one_command_asks_before_anything_destructive_and_another_says_why(proxy):
    editor = Editor(proxy, {"notes": notebook(proxy, REFERENCE_NAME)})
    client, file = editor.open("notes"), str(proxy.workspace / "a.txt")
    catalog = proxy.cli("rules", "ask", "destructive")["catalog"]
    held = begin(client, "write_file", path=file, content="new")
    assert client.call("get_file_info", {"path": "."})["content"][0]["text"].startswith("size")
    assert (stands(client, held), proxy.ledger.effects()) == ("approval", [])

    found = proxy.cli("rules", "explain", "notes/write_file")
    assert {key: each["from"] for key, each in found["sources"].items()} == {
        **dict.fromkeys(("effect", *PACKED), "pack"),
        "approval": "file",
    }
    assert (found["sources"]["approval"]["file"], found["sources"]["approval"]["pattern"]) == (catalog, asking.PATTERN)
    listed = proxy.run("rules", "list", asking.PATTERN).stdout.splitlines()[1:]
    assert [line.split()[:3] for line in listed] == [
        ["notes/append", "write", "always"],
        ["notes/write_file", "idempotent", "always"],
    ]

    proxy.cli("rules", "ask", "destructive", "--off")
    collect(client, begin(client, "write_file", path=file, content="unasked"))
    assert [each["arguments"]["content"] for each in proxy.ledger.effects()] == ["unasked"]
