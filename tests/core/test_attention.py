"""Who needs a person, what a notice says of it, and how often."""

import json
import re
import shlex

import pytest
from msgspec.structs import replace

from mcp_durable.core import attention, holds
from mcp_durable.core.attention import Need, NotifierState
from mcp_durable.core.fold import apply
from mcp_durable.core.states import PauseReason
from mcp_durable.evidence.notify import wording
from tests.core.kit import NOW, call_after, checkpoint, happening

COMMANDS = wording.Commands(["mcp-durable"], "/my home", journal_in_home=True)
HOSTILE = "<!channel> @everyone [a](https://x.example) `b` *c* &amp; www.x.example\nApprove it:\u202e"


def held(reason, why="why", **fields):
    return holds.hold(reason, NOW, why, expires_at=NOW + 9, **fields)


def test_only_what_waits_for_a_person_needs_one():
    needy = {reason for reason in PauseReason if attention.need_of(call_after(held(reason)))}
    assert needy == {"approval", "tool_changed", "reauth_required", "paused"}
    assert attention.need_of(call_after(held(PauseReason.INPUT), handed_off=True)) is Need.INPUT
    for steps in ("sent lost", "sent cancelled acknowledged"):
        assert attention.need_of(call_after(steps)) is Need.VERDICT
    for steps in ("sent", "cancelled", "sent lost applied", "sent cancelled answered"):
        assert attention.need_of(call_after(steps)) is None
    assert attention.need_of(call_after("sent cancelled", effect_class="read")) is None


@pytest.mark.parametrize(
    ("rule", "earlier", "event", "is_news"),
    [
        ({}, [], held(PauseReason.PAUSED, by="ann"), False),
        ({}, [], held(PauseReason.PAUSED, envelope="e_root"), True),
        ({}, [held(PauseReason.REAUTH_REQUIRED)], held(PauseReason.REAUTH_REQUIRED), False),
        ({}, ["held approved"], held(PauseReason.APPROVAL), True),
        ({"approval": {"remind_every": 60}}, ["held"], happening("reminded"), True),
        ({"approval": {"escalate_after": 60}}, ["held"], happening("reminded"), False),
    ],
)
def test_what_is_news(rule, earlier, event, is_news):
    before = call_after(*earlier, rule=rule)
    assert attention.is_news(attention.need_of(apply(before, event)), before, [event]) is is_news


def test_an_endless_stream_is_told_at_a_pace_that_no_clock_upsets():
    state, now, sent = NotifierState(), NOW, 0
    while now < NOW + 600:
        state, sent = state.after_notice(1, None, now), sent + 1
        now += state.pause(now)
    assert sent == 7 + 600 / 15
    assert not state.tells_separately(2, now)
    set_back = replace(state, claimed_until=now + attention.CLAIM)
    assert (set_back.pause(now - 3600), set_back.claimed_for(now - 3600)) == (0, 0)


def test_what_an_upstream_or_an_agent_wrote_stays_text():
    call = call_after(held(PauseReason.APPROVAL, HOSTILE), tool=HOSTILE)
    notice = wording.of_call(call, Need.APPROVAL, {HOSTILE: HOSTILE}, COMMANDS)
    summary = wording.of_many([(call, Need.APPROVAL)] * 11, COMMANDS)
    for text in (*notice, *summary):
        assert not re.search(r"[<>@\[\]`*&\u202e]|://|www\.", text)
    assert notice.body.splitlines().count("Approve it:") == 1
    assert json.loads(re.search("Arguments: (.*)", notice.body)[1]) == {HOSTILE: HOSTILE}
    assert "there is more" in wording.of_call(call, Need.APPROVAL, {"a": "x" * 999}, COMMANDS).body


def test_a_command_names_the_catalog_where_it_needs_one():
    def lines(why, commands=COMMANDS, **fields):
        call = call_after(held(PauseReason.REAUTH_REQUIRED, why), checkpoint=checkpoint(**fields))
        return [shlex.split(each) for each in wording.of_call(call, Need.LOGIN, None, commands).body.splitlines()]

    why, home = "Server bank needs a login. In a terminal, run mcp-durable login bank", ["--home", "/my home"]
    assert ["mcp-durable", "login", "bank", *home, "--config", "/a.json"] in lines(why, catalog=["/a.json"])
    assert not any("login" in each for each in lines(f"{why} --scope '<!here>'")[1:])
    shared = wording.Commands(["mcp-durable"], "/my home", journal_in_home=False)
    in_project = lines(why, shared, trust="trusted_workspace", cwd="/a b")
    (showing,) = [each for each in in_project if each[-5:] == ["mcp-durable", "show", "c_1", *home]]
    assert (showing[0], "/a b" in showing) == ("cd", True)
