"""What a request's end means, for each kind of client, and when its hand-off comes."""

import pytest

from mcp_durable.catalog.clients import PROFILES, profile_of
from mcp_durable.core import delivery, hand_off, profiles
from mcp_durable.core.delivery import Ending, Waited
from mcp_durable.core.profiles import NEVER, ClientFacts
from tests.core.kit import NOW, call_after, happening

LEFT, CANCEL = Ending.TIMED_OUT, Ending.CANCELLED
CLOSED = object()
CODEX = "MCP request cancelled by caller"


def waited(name, seconds, declared=None):
    facts = ClientFacts(profile_of(name), declared)
    return Waited(seconds, facts.limit(), facts)


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("claude-code", "Claude Code"),
        ("claude-ai", "Claude Desktop"),
        ("codex-mcp-client", "Codex"),
        ("gemini-cli-mcp-client", "Gemini CLI"),
        ("cursor-vscode", "Cursor"),
        ("Visual Studio Code - Insiders", "VS Code"),
        ("@cline/core", "Cline"),
        ("mcp-inspector-tui", "MCP Inspector"),
        ("mcp-durable", "Another mcp-durable"),
        ("mcp-durable-python", "mcp-durable's Python client"),
        ("authorized", "Any other"),
        ("", "Any other"),
    ],
)
def test_a_client_is_known_by_the_words_of_its_name(name, title):
    assert profile_of(name).title == title


def test_no_profile_hides_another():
    assert all(profiles.find(PROFILES, name) is each for each in PROFILES for name in each.names)


@pytest.mark.parametrize(
    ("name", "reason", "seconds", "declared", "ending"),
    [
        ("anyone", "McpError: MCP error -32001: Request timed out", 0.3, None, LEFT),
        ("anyone", "timed out after 1.0s", 1, None, LEFT),
        ("anyone", "TimeoutError: The operation was aborted due to timeout", 7, None, LEFT),
        ("anyone", "AbortError: This operation was aborted", 60, None, CANCEL),
        ("anyone", "caller cancelled", 5, None, CANCEL),
        ("anyone", "Tool call cancelled by user", 30, 30, CANCEL),
        ("anyone", None, 2.4, None, CANCEL),
        ("anyone", None, 30.05, None, LEFT),
        ("anyone", CODEX, 4.95, None, LEFT),
        ("anyone", CODEX, 5.5, None, CANCEL),
        ("anyone", CODEX, 6, 6, LEFT),
        ("anyone", CODEX, 5, 6, CANCEL),
        ("anyone", CLOSED, 2.4, None, CANCEL),
        ("anyone", CLOSED, 4.5, None, CANCEL),
        ("anyone", CLOSED, 5, None, LEFT),
        ("anyone", CLOSED, 600, None, LEFT),
        ("anyone", CLOSED, 5, 7, CANCEL),
        ("anyone", CLOSED, 7.4, 7, LEFT),
        ("codex-mcp-client", CODEX, 300, None, LEFT),
        ("codex-mcp-client", CODEX, 200, None, CANCEL),
        ("fastmcp", CLOSED, 300, None, LEFT),
        ("fastmcp", CLOSED, 5, None, LEFT),
        ("claude-code", CLOSED, 5, None, CANCEL),
        ("Visual Studio Code", None, 10, None, CANCEL),
        ("Zed", None, 60, None, CANCEL),
        ("mcp-durable", "its deadline of 30s passed", 30, None, CANCEL),
    ],
)
def test_whether_the_caller_left_or_cancelled(name, reason, seconds, declared, ending):
    clock = waited(name, seconds, declared)
    if reason is CLOSED:
        report = delivery.of_closed_stream(NOW, clock, modern=True, stopping=False)
    else:
        report = delivery.of_cancel(reason, NOW, clock)
    assert report.ending is ending
    assert ("so it timed out" in report.reason) is report.inferred


def test_a_limit_is_the_declared_one_then_a_long_reported_one_then_the_profiles():
    cline = profile_of("Cline")
    brief, long = (call_after("joined sent", happening("left", timed_out_after=after)) for after in (3, 25))
    assert ClientFacts(cline, 7, 40).limit(long) == 7
    assert [ClientFacts(cline, None, 40).limit(call) for call in (long, brief)] == [25, 40]
    assert [ClientFacts(profile).limit(brief) for profile in (cline, profiles.UNKNOWN)] == [60, None]


def test_a_hand_off_comes_shortly_before_the_limit_and_with_none_never():
    limits = (2, 6, 30, 60, 600, NEVER, None)
    assert [hand_off.bearable(limit) for limit in limits] == [1.5, 5, 27, 55, 595, NEVER, NEVER]
    running, held = call_after("joined sent"), call_after("joined held")
    assert hand_off.patience("auto", running, tasks=True, prompted=False) == NEVER
    assert hand_off.patience("auto", held, tasks=True, prompted=True) == NEVER
    assert hand_off.patience("auto", held, tasks=True, prompted=False) < min(delivery.USUAL_LIMITS)


def test_durable_wait_is_cut_short_only_by_a_limit_or_by_not_knowing_one():
    assert [hand_off.collecting_patience(2.0, limit, None) for limit in (NEVER, 600, None)] == [NEVER, NEVER, 45]
    assert hand_off.collecting_patience("auto", None, 100) == 100


@pytest.mark.parametrize(
    ("steps", "as_our_error", "told"),
    [
        ("sent answered", False, True),
        ("sent errored", False, True),
        ("sent lost applied", False, True),
        ("sent lost applied", True, False),
        ("sent answered purged", True, False),
        ("sent lost", True, False),
        ("sent cancelled", True, False),
    ],
)
def test_an_error_of_ours_never_tells_of_a_write_that_may_have_acted(steps, as_our_error, told):
    assert delivery.tells(call_after(steps), as_our_error=as_our_error) is told
