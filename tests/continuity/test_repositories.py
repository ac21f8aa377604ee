"""A workspace is the repository around the folder, and what its folders stored before goes on working."""

import pytest

from tests.continuity.kit import APPROVAL, effects, keyed, stop
from tests.durability.kit import timed_out
from tests.holds.kit import begin, collect, standing, words
from tests.support.proxy import call_id, call_meta


@pytest.fixture
def subfolder(proxy):
    (folder := proxy.workspace / "src" / "deep").mkdir(parents=True)
    return folder


def git_init(folder):
    (folder / ".git").mkdir()


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_key_is_one_call_from_every_folder_of_a_repository(proxy, subfolder, wrapped):
    git_init(proxy.workspace)
    args, tool = (["--", *proxy.bank_command()], "charge") if wrapped else ([], "bank__charge")
    first, again = (
        proxy.connect(args=args, cwd=folder).call(tool, {"ref": "a"}, {"mcp-durable/idempotency-key": "k"})
        for folder in (proxy.workspace, subfolder)
    )
    assert (call_id(again), again["structuredContent"]) == (call_id(first), first["structuredContent"])
    assert effects(proxy) == ["a"]


def test_a_retry_from_a_subfolder_is_not_sent(proxy, subfolder):
    git_init(proxy.workspace)
    proxy.connect().call("bank__charge", lost := {"ref": "a", "fault": "exit_after"})
    assert call_meta(proxy.connect(cwd=subfolder).call("bank__charge", lost))["state"] == "unknown"
    assert effects(proxy) == ["a"]


def test_a_nested_repository_and_a_folder_under_a_home_of_dotfiles_are_their_own(proxy, subfolder):
    projects = [proxy.user_home / name for name in "ab"]
    for folder in (proxy.workspace, subfolder, proxy.user_home):
        git_init(folder)
    for folder in (proxy.workspace, subfolder, *projects):
        folder.mkdir(exist_ok=True)
        assert not keyed(proxy.connect(cwd=folder), "a").get("isError")
    assert effects(proxy) == ["a"] * 4


def test_keys_twins_and_held_calls_from_before_go_on(proxy, subfolder):
    """Until there is a repository each folder is a workspace, as every folder was in the last release."""
    proxy.configure(tools=APPROVAL)
    client = proxy.connect(cwd=subfolder)
    first, held = keyed(client, "keyed"), begin(client, "bank__refund", ref="held")
    client.call("bank__charge", lost := {"ref": "lost", "fault": "exit_after"})
    uncollected, gate = timed_out(proxy, client, ref="uncollected")
    gate.open()
    stop(proxy)
    git_init(proxy.workspace)

    client = proxy.connect(cwd=subfolder)
    assert client.call("bank__charge", uncollected)["structuredContent"]["charged"] == 5
    assert keyed(client, "keyed")["structuredContent"] == first["structuredContent"]
    for each in (client, proxy.connect()):
        assert call_id(each.call("bank__charge", lost)) == proxy.calls("--state", "unknown")[0]["id"]
    assert standing(collect(client, held, 0)) == "approval"
    assert held in words(client.call("durable_calls", {}))
    proxy.cli("approve", held)
    assert standing(collect(client, held)) == "completed"
    assert effects(proxy) == ["keyed", "lost", "uncollected", "held"]


def test_a_limit_that_a_folder_had_still_binds_it(proxy, subfolder):
    first = keyed(proxy.connect(cwd=subfolder), "first")
    proxy.cli("limit", proxy.show(call_id(first))["envelope_id"], "--max-calls", "1")
    stop(proxy)
    git_init(proxy.workspace)
    at_the_top, limited = proxy.connect(), proxy.connect(cwd=subfolder)
    second = keyed(at_the_top, "second")
    assert standing(keyed(limited, "third")) == "denied"
    assert call_id(keyed(limited, "second")) == call_id(second)
    assert effects(proxy) == ["first", "second"]
