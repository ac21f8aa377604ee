"""Exit statuses, and failures as JSON, for every command."""

import json
import sys

import pytest

from mcp_durable.cli import COMMANDS, main

ON_AN_ID = ["show", "replay", "approve", "deny", "cancel", "pause", "resume", "compensate"]
ON_THE_JOURNAL = [
    *(f"{name} c_none" for name in ON_AN_ID),
    "resolve c_none applied --evidence seen",
    "limit e_none --max-calls 1",
    "delegate --to job --scope *",
    *["calls", "envelopes", "tools", "stats", "status", "stop", "prune", "console", "receipts export", "receipts key"],
]


@pytest.fixture
def run(proxy, monkeypatch, capsys):
    """The command's own entry point, in this process: a hundred real ones would cost half a minute."""
    proxy.configure()
    for name, value in proxy.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("MCP_DURABLE_ENVELOPE", raising=False)
    monkeypatch.chdir(proxy.workspace)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["mcp-durable", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return run


def assert_fails(run, line, status, code):
    as_json, as_text = run(f"{line} --json"), run(line)
    assert (as_json[0], as_json[2], as_text[0], as_text[1]) == (status, "", status, ""), line
    error = json.loads(as_json[1])["error"]
    assert (set(error), error["code"]) == ({"code", "message"}, code), line
    assert error["message"] in as_text[2]
    return error["message"]


def test_wrong_usage(run):
    for name in COMMANDS:
        assert "--nonsense" in assert_fails(run, f"{name} --nonsense", 2, "usage")
    for line in ("show", "calls --state asleep", "calls --limit -1", "doctor --timeout soon", "completion csh"):
        assert_fails(run, line, 2, "usage")
    assert "Did you mean 'show'?" in assert_fails(run, "shwo", 2, "usage")


def test_an_id_that_does_not_exist(run):
    for line in [each for each in ON_THE_JOURNAL if "_none" in each] + ["cancel e_none", "stop w_none"]:
        assert "_none" in assert_fails(run, line, 1, "not_found")


def test_a_bad_catalog_and_no_journal_to_read(run, proxy):
    proxy.configure(auht="tokens")
    for line in [*ON_THE_JOURNAL, "servers list", "login bank", "migrate", "serve --http 127.0.0.1:0"]:
        assert '"auth"' in assert_fails(run, line, 2, "bad_config")


def test_a_corrupt_journal_is_left_as_it_is(run, proxy):
    proxy.home.mkdir()
    (proxy.home / "journal.db").write_bytes(b"not a journal " * 100)
    for line in ON_THE_JOURNAL:
        assert_fails(run, line, 2, "journal_corrupt")
    status, output, _ = run(f"demo --home {proxy.home} --json")
    assert (status, json.loads(output)["error"]["code"]) == (2, "journal_corrupt")
    assert (proxy.home / "journal.db").read_bytes() == b"not a journal " * 100


def test_help_lists_every_command_and_each_has_its_own(run):
    status, overview, _ = run("--help")
    assert status == 0
    for name in COMMANDS:
        assert f"\n  {name} " in overview
        status, text, _ = run(f"{name} -h")
        assert (status, "--home" in text, "--json" in text) == (0, True, True), name
