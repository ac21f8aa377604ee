"""What a receiver is told, by real workers."""

import base64
import re
import shlex
import time
from email.utils import formatdate

import pytest

from mcp_durable.evidence.posting import retry_after
from tests.evidence.kit import BACKGROUND, DOCS, charge, leave
from tests.support.collector import Receiver
from tests.support.proxy import eventually

SECRET = "whsec_" + base64.b64encode(bytes(range(200, 232))).decode()


def hook(receiver, **more):
    return {"url": f"{receiver.url}/hook", "secret": SECRET, **more}


def signed_with(post, secret):
    """By the check that the docs give to receivers."""
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / "webhooks.md").read_text(), re.DOTALL)
    exec(code, defined := {})
    return defined["genuine"](post.headers, post.body, secret)


def test_held_unknown_and_ended_are_signed_and_lead_to_the_exact_arguments(proxy, receiver):
    proxy.configure(webhooks=[hook(receiver)], tools={"bank/charge": {"approval": True}})
    id = charge(proxy.connect(), meta=BACKGROUND, fault="exit_after")
    held = receiver.wait_for("call.held", id)["data"]
    assert (held["server"], held["tool"], held["pause_reason"]) == ("bank", "charge", "approval")
    assert proxy.cli(*shlex.split(held["show"])[1:])["arguments"] == {"ref": "a", "amount": 5, "fault": "exit_after"}
    proxy.cli("approve", id)
    receiver.wait_for("call.unknown", id)
    proxy.cli("resolve", id, "applied", "--evidence", "the statement")

    assert receiver.wait_for("call.ended", id)["data"]["effect"] == "applied"
    assert [each["type"] for each in receiver.notices()] == ["call.held", "call.unknown", "call.ended"]
    assert all(signed_with(post, SECRET) and not signed_with(post, "another") for post in receiver.posts)


def test_a_write_that_is_cancelled_after_sending_is_told_as_unknown(proxy, receiver):
    proxy.configure(webhooks=[hook(receiver)])
    id = charge(proxy.connect(), meta=BACKGROUND, gate=proxy.gate().path)
    proxy.ledger.wait_for("effect")
    proxy.cli("cancel", id)
    told = receiver.wait_for("call.unknown", id)["data"]
    assert (told["state"], told["effect"]) == ("cancelled", "unknown")


def test_reminders_and_an_escalation_to_a_second_receiver(proxy, receiver):
    with Receiver() as manager:
        hooks = [hook(receiver, events=["reminder"]), hook(manager, escalation=True, secret="plain text")]
        approval = {"when": {"path": "$.arguments.ref", "equals": "large"}}
        approval |= {"remind_every": "400ms", "escalate_after": "1s"}
        proxy.configure(webhooks=hooks, tools={"bank/charge": {"approval": approval}})
        client = proxy.connect()
        charge(client, "small")
        id = charge(client, "large", BACKGROUND)
        assert not receiver.wait_for("call.reminder", id)["data"]["escalated"]
        manager.wait_for("call.reminder", id)
        proxy.cli("deny", id)
        manager.wait_for("call.ended", id)

        assert all(each["data"]["escalated"] for each in manager.notices())
        assert all(signed_with(post, "plain text") for post in manager.posts)
        assert {each["type"] for each in receiver.notices()} == {"call.reminder"}


def test_a_receiver_that_hangs_delays_no_call_and_hears_of_all_after_a_kill(proxy, receiver):
    receiver.awake.clear()
    proxy.configure(webhooks=[hook(receiver)])
    client = proxy.connect()
    ids = [charge(client, "first")]
    (hanging,) = eventually(lambda: receiver.posts[:])
    ids += [charge(client, str(ref)) for ref in range(20)]
    assert receiver.posts == [hanging]
    proxy.kill_all()
    receiver.awake.set()
    proxy.connect()
    receiver.wait_for("call.ended", count=21)

    assert sorted(each["data"]["id"] for each in receiver.notices()) == sorted(ids)
    assert hanging.headers["webhook-id"] in [post.headers["webhook-id"] for post in receiver.taken]


def test_a_notice_that_is_redirected_is_not_followed_holds_up_no_other_and_is_tried_again(proxy, receiver):
    with Receiver() as elsewhere:
        receiver.answer = lambda post: (307, {"location": elsewhere.url}) if b"charge" in post.body else 200
        proxy.configure(webhooks=[hook(receiver)])
        client = proxy.connect()
        id = charge(client)
        client.call("bank__balance")
        assert receiver.wait_for("call.ended")["data"]["tool"] == "balance"
        eventually(lambda: any(post.status == 307 for post in receiver.posts))
        receiver.answer = lambda post: 200
        receiver.wait_for("call.ended", id)

        assert len({post.headers["webhook-id"] for post in receiver.posts}) == 2 < len(receiver.posts)
        assert elsewhere.posts == []


def test_each_notice_goes_once_and_only_for_workers_that_have_the_receiver(proxy, receiver):
    plain = proxy.configure().rename(proxy.root / "plain.json")
    proxy.configure(webhooks=[hook(receiver)])
    clients = [proxy.connect(env={"MCP_DURABLE_CONFIG": plain}), proxy.connect(), proxy.connect()]
    made = [[charge(client, f"{n}-{ref}") for ref in range(15)] for n, client in enumerate(clients)]
    receiver.wait_for("call.ended", count=30)
    leave(proxy, *clients)

    assert sorted(each["data"]["id"] for each in receiver.notices()) == sorted(made[1] + made[2])


def test_what_a_command_does_with_no_worker_alive_goes_out_with_the_next(proxy, receiver):
    proxy.configure(webhooks=[hook(receiver)], tools={"bank/charge": {"approval": True}})
    client = proxy.connect()
    id = charge(client, meta=BACKGROUND)
    leave(proxy, client)
    proxy.cli("deny", id)
    assert not receiver.notices("call.ended")
    proxy.connect()

    assert receiver.wait_for("call.ended", id)["data"]["state"] == "denied"


def test_a_dated_retry_after_is_waited_for_and_410_ends_the_posts_until_the_entry_is_edited(proxy, receiver):
    not_before, arrivals = int(time.time()) + 6, []

    def busy_at_first(post):
        arrivals.append(time.time())
        return 200 if arrivals[1:] else (503, {"retry-after": formatdate(not_before, usegmt=True)})

    receiver.answer = busy_at_first
    proxy.configure(webhooks=[hook(receiver)])
    client = proxy.connect()
    receiver.wait_for("call.ended", charge(client))
    assert arrivals[1] >= not_before

    def dropped():
        return proxy.cli("stats")["outboxes"][0]["dropped"]

    receiver.answer = lambda post: 410
    charge(client, "gone")
    eventually(lambda: dropped() == 1, interval=0.2)
    charge(client, "never posted")
    eventually(lambda: dropped() == 2, interval=0.2)
    assert (len(receiver.posts), "410" in proxy.cli("stats")["outboxes"][0]["problem"]) == (3, True)
    receiver.answer = lambda post: 200
    proxy.configure(webhooks=[hook(receiver, secret="another")])
    receiver.wait_for("call.ended", charge(client, "back"))


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "120"}, 120),
        ({"retry-after": "Thu, 01 Jan 1970 00:02:00 GMT"}, 20),
        ({"retry-after": "Thursday, 01-Jan-70 00:02:00 GMT"}, 20),
        ({"retry-after": "Thu Jan  1 00:02:00 1970"}, 20),
        ({"retry-after": "Fri, 01 Jan 2100 00:02:00 GMT", "date": "Fri, 01 Jan 2100 00:00:00 GMT"}, 120),
        ({"retry-after": "Thu, 01 Jan 1970 00:00:01 GMT"}, 0),
        ({"retry-after": "Thu, 01 Jan 99999999999999999999 00:00:01 GMT"}, 0),
        ({"retry-after": "soon"}, 0),
        ({}, 0),
    ],
)
def test_retry_after_is_seconds_or_a_date_on_the_receivers_clock(headers, seconds):
    assert retry_after(headers, now=100) == seconds


@pytest.mark.parametrize(("secret", "why"), [("whsec_hush!", "not base64"), (" ", "empty")])
def test_a_secret_that_cannot_sign_is_refused_at_the_start(proxy, receiver, secret, why):
    proxy.configure(webhooks=[hook(receiver, secret=secret)])
    done = proxy.run("serve")

    assert done.returncode == 2
    assert why in done.stderr
    assert "hush" not in done.stderr
