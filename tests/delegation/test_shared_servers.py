"""What a server that delegates share says besides its answers, and who gets to hear it or reply."""

import json
import threading

import pytest

from tests.delegation.kit import files_with, grant
from tests.holds.kit import EVERY_CONTROL_TOOL, begin, edit_journal, words
from tests.support.client import MODERN, RpcError
from tests.support.proxy import call_id, eventually
from tests.upstream.entries import talkative

LEGACY = "2025-11-25"
LOG, ELICIT = "notifications/message", "elicitation/create"
QUESTIONS = (ELICIT, "sampling/createMessage", "roots/list")
ASKABLE = {"elicitation": {}, "sampling": {}}  # with roots, each session would have a process of its own
LOGGING = {"io.modelcontextprotocol/logLevel": "debug"}


class Family:
    """A root and its delegates on one worker. Each answers every question with its own name."""

    def __init__(self, proxy, *flags, transport="stdio", **durable):
        self.proxy = proxy
        proxy.configure(talkative(proxy, *flags, transport=transport), control_tools=EVERY_CONTROL_TOOL, **durable)
        self.server = proxy.serve_http()
        self.issuer = self.server.connect(MODERN)

    def root(self):
        return self._connect("root", LEGACY, {})

    def delegate(self, name, revision=LEGACY, parent=None, **terms):
        issued = grant(self.issuer, name, parent and parent.issued, **terms)
        client = self._connect(name, revision, issued.headers)
        client.issued = issued
        return client

    def _connect(self, name, revision, headers):
        handlers = dict.fromkeys(QUESTIONS, lambda _: {"action": "accept", "by": name})
        return self.server.connect(revision, headers=headers, capabilities=ASKABLE, handlers=handlers)

    def waiting(self, client):
        """A call of this client's that is in flight until the returned function ends it."""
        gate = self.proxy.gate()
        pending = client.start("bank__echo", {"gate": gate.path}, LOGGING if client.modern else None)
        self.proxy.ledger.wait_for("received", arguments={"gate": gate.path})

        def finish():
            gate.open()
            return pending.result()

        return finish

    def reply_to(self, secret):
        return self.proxy.ledger.wait_for("reply", params={"data": secret})[0]["reply"]

    def flush(self, *listeners):
        """Once a later notice has reached each of them, so has whatever was meant for it."""
        method = "notifications/prompts/list_changed"
        before = [sum(each["method"] == method for each in client.notifications) for client in listeners]
        listeners[0].call("bank__notify", {"method": method})
        for client, count in zip(listeners, before, strict=True):
            client.wait_for_notification(method, count + 1)


def saying(method, secret, **more):
    return {"method": method, "params": {"level": "error", "data": secret}, **more}


def has_heard(client, secret):
    return secret in json.dumps([each for each in client.messages if "method" in each] + client.questions)


def knows(client, secret):
    return secret in json.dumps(client.messages)


@pytest.mark.parametrize(("transport", "revision"), [("stdio", LEGACY), ("stdio", MODERN), ("sse", LEGACY)])
def test_what_names_no_request_goes_to_no_sibling(proxy, transport, revision):
    family = Family(proxy, transport=transport)
    ann, bob = family.delegate("ann", revision), family.delegate("bob", revision)
    cue = proxy.gate()
    methods = (LOG, "notifications/vendor", *QUESTIONS, "vendor/ask")
    speaking = [ann.start("bank__speak", saying(each, f"secret {each}", cue=cue.path)) for each in methods]
    proxy.ledger.wait_for("received", len(methods))
    finish = family.waiting(bob)
    cue.open()

    replies = [each.result()["structuredContent"]["reply"] for each in speaking]
    assert all("--isolate" in reply["error"]["message"] for reply in replies[2:])
    finish()
    assert not knows(bob, "secret")


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_on_streamable_http_each_gets_its_own(proxy, era):
    family = Family(proxy, "--era", era, transport="http")
    ann, bob = family.delegate("ann"), family.delegate("bob", MODERN)
    finish = family.waiting(bob)
    ann.call("bank__speak", saying(LOG, "secret log"))
    asked = ann.call("bank__ask", saying(ELICIT, "secret question"))
    assert asked["structuredContent"]["replies"][0]["by"] == "ann"
    finish()
    assert (has_heard(ann, "secret log"), knows(bob, "secret")) == (True, False)


def test_a_modern_stdio_servers_logs_go_to_no_sibling_and_its_questions_to_their_owner(proxy):
    family = Family(proxy, "--era", "modern")
    ann, bob = family.delegate("ann", MODERN), family.delegate("bob")
    ann.handlers.clear()
    logging = ann.start("bank__speak", saying(LOG, "secret log", cue=(cue := proxy.gate()).path))
    proxy.ledger.wait_for("received")
    finish = family.waiting(bob)
    cue.open()
    logging.result()
    asked = ann.call("bank__ask", question := saying(ELICIT, "secret question"))
    finish()

    stranger = family.delegate("eve", MODERN)
    stranger.capabilities = {**ASKABLE, "extensions": {"io.modelcontextprotocol/tasks": {}}}
    replies = {"inputResponses": {key: {"by": "eve"} for key in asked["inputRequests"]}}
    with pytest.raises(RpcError, match="not issued for this request"):
        stranger.call("bank__ask", question, requestState=asked["requestState"], **replies)
    for method in ("tasks/get", "tasks/update"):
        assert "error" in stranger.request(method, {"taskId": call_id(asked), **replies})
    replies = {"inputResponses": {key: {"by": "ann"} for key in asked["inputRequests"]}}
    done = ann.call("bank__ask", question, requestState=asked["requestState"], **replies)
    assert done["structuredContent"]["replies"] == [{"by": "ann"}]
    assert not knows(bob, "secret")
    assert not knows(stranger, "secret")


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_late_word_about_an_ended_call_goes_to_the_common_ancestor(proxy, transport):
    family = Family(proxy, transport=transport)
    root, ann, bob = family.root(), family.delegate("ann"), family.delegate("bob")
    logs, asks = proxy.gate(), proxy.gate()
    ann.call("bank__speak", saying(LOG, "secret log", cue=logs.path, late=True))
    stopped = ann.start("bank__speak", saying(ELICIT, "secret question", cue=asks.path, late=True, gate="/never"))
    proxy.ledger.wait_for("received", 2)
    stopped.cancel("the user stopped it")
    eventually(lambda: proxy.calls()[0].get("terminal_ack"))
    finish = family.waiting(bob)

    logs.open()
    asks.open()
    assert family.reply_to("secret question")["result"]["by"] == "root"
    eventually(lambda: has_heard(root, "secret log"))
    finish()
    family.flush(root, bob)
    assert not knows(bob, "secret")


def test_outside_any_request_a_delegate_hears_only_a_server_that_it_alone_has_used(proxy):
    family = Family(proxy)
    ann, bob = family.delegate("ann"), family.delegate("bob")
    child = family.delegate("child", parent=ann)
    cue = proxy.gate()
    for method in (LOG, ELICIT):
        ann.call("bank__speak", saying(method, f"secret {method}", cue=cue.path, late=True))
    cue.open()
    assert family.reply_to(f"secret {ELICIT}")["result"]["by"] == "ann"
    eventually(lambda: has_heard(ann, f"secret {LOG}"))

    # It has now shown that it asks about calls that it has answered.
    ann.call("bank__speak", saying(ELICIT, "secret again", cue=(cue := proxy.gate()).path, late=True))
    finish = family.waiting(bob)
    cue.open()
    assert "error" in family.reply_to("secret again")
    finish()
    family.flush(ann, bob, child)
    assert not knows(bob, "secret")
    assert not knows(child, "secret")


def test_a_parent_may_hear_its_child_and_a_child_never_its_parent(proxy):
    family = Family(proxy)
    parent = family.delegate("parent")
    child = family.delegate("child", parent=parent)
    child.call("bank__speak", saying(LOG, "the child's"))
    assert has_heard(child, "the child's")

    cue = proxy.gate()
    speaking = [parent.start("bank__speak", saying(method, "secret", cue=cue.path)) for method in (LOG, ELICIT)]
    proxy.ledger.wait_for("received", 3)
    finish = family.waiting(child)
    cue.open()
    assert [each.result() for each in speaking][1]["structuredContent"]["reply"]["result"]["by"] == "parent"
    finish()
    assert eventually(lambda: [each for each in parent.notifications if each["method"] == LOG])
    assert not knows(child, "secret")


def test_siblings_that_take_turns_are_each_asked_their_own_questions(proxy):
    family = Family(proxy)
    for name in ("ann", "bob"):
        asked = family.delegate(name).call("bank__ask", saying(ELICIT, name))
        assert asked["structuredContent"]["replies"][0]["by"] == name


def test_a_request_for_a_prompt_or_with_anothers_task_id_draws_nothing(proxy):
    family = Family(proxy)
    ann, bob = family.delegate("ann"), family.delegate("bob")
    asked, cue = threading.Event(), proxy.gate()
    bob.handlers[ELICIT] = lambda _: (asked.set(), done.wait(30), {"action": "decline"})[-1]
    done = threading.Event()
    interview = bob.send("prompts/get", {"name": "bank__interview"})
    assert asked.wait(30)
    related = {"io.modelcontextprotocol/related-task": {"taskId": "t1"}}
    claiming = bob.start("bank__echo", {"gate": cue.path}, related)
    proxy.ledger.wait_for("received")

    ann.call("bank__speak", {"method": LOG, "params": {"level": "error", "data": "secret", "_meta": related}})
    cue.open()
    claiming.result()
    ann.call("bank__speak", saying(LOG, "secret", cue=(cue := proxy.gate()).path, late=True))
    cue.open()
    proxy.ledger.wait_for("spoke", 2)
    done.set()
    interview.result()
    assert not knows(bob, "secret")


def test_a_token_for_one_request_is_kept_apart_on_its_own_connection(proxy):
    proxy.configure(talkative(proxy), control_tools=EVERY_CONTROL_TOOL)
    client = proxy.connect(MODERN, capabilities=ASKABLE)
    ann, bob, cue, gate = grant(client, "ann"), grant(client, "bob"), proxy.gate(), proxy.gate()
    speaking = client.start("bank__speak", saying(ELICIT, "secret", cue=cue.path), ann.meta)
    proxy.ledger.wait_for("received")
    waiting = client.start("bank__echo", {"gate": gate.path}, bob.meta)
    proxy.ledger.wait_for("received", 2)
    cue.open()
    assert "error" in speaking.result()["structuredContent"]["reply"]
    gate.open()
    assert waiting.result()["resultType"] == "complete"


# Dead tokens


@pytest.mark.parametrize("how", ["cancelled", "expired"])
def test_a_dead_token_on_stdio_hears_nothing_and_is_asked_nothing(proxy, how):
    proxy.configure(talkative(proxy), control_tools=EVERY_CONTROL_TOOL)
    issuer, cue = proxy.connect(), proxy.gate()
    issued = grant(issuer, "ann")
    ann = proxy.connect(env=issued.env, capabilities=ASKABLE, handlers={ELICIT: lambda _: {"action": "accept"}})
    ann.call("bank__speak", saying(LOG, "while it lives", late=True))
    eventually(lambda: has_heard(ann, "while it lives"))
    for method in (LOG, "notifications/prompts/list_changed", ELICIT):
        ann.call("bank__speak", saying(method, "secret", cue=cue.path, late=True))

    if how == "cancelled":
        proxy.cli("cancel", issued.id)
    else:
        expire(proxy, issued)
    cue.open()
    proxy.ledger.wait_for("spoke", 3)
    assert "error" in proxy.ledger.wait_for("reply")[0]["reply"]
    assert "dead" in words(ann.call("bank__echo"))
    assert not has_heard(ann, "secret")


def expire(proxy, issued):
    edit_journal(proxy, "UPDATE envelopes SET record = json_set(record, '$.expires_at', 1) WHERE id = ?", issued.id)


@pytest.mark.parametrize(("era", "revision"), [("legacy", LEGACY), ("modern", LEGACY), ("modern", MODERN)])
def test_a_call_that_outlives_its_token_asks_nobody(proxy, era, revision):
    proxy.configure(talkative(proxy, "--era", era), control_tools=EVERY_CONTROL_TOOL)
    client = proxy.connect(revision, capabilities=ASKABLE, handlers={ELICIT: lambda _: {"action": "accept"}})
    issued, gate = grant(client, "ann"), proxy.gate()
    asking = client.start("bank__ask", saying(ELICIT, "secret", gate=gate.path, effect_at="end"), issued.meta)
    proxy.ledger.wait_for("received")
    expire(proxy, issued)
    gate.open()
    assert "secret" not in json.dumps(asking.wait())
    eventually(lambda: proxy.calls()[0]["state"] in ("completed", "cancelled"))
    assert (client.questions, proxy.ledger.effects()) == ([], [])


def test_a_reply_that_comes_after_its_token_died_is_not_passed_on(proxy):
    proxy.configure(talkative(proxy), control_tools=EVERY_CONTROL_TOOL)

    def reply_too_late(_):
        expire(proxy, issued)
        return {"action": "accept"}

    client = proxy.connect(capabilities=ASKABLE, handlers={ELICIT: reply_too_late})
    issued = grant(client, "ann")
    assert "token is dead" in words(client.call("bank__ask", saying(ELICIT, "?"), issued.meta))
    assert not proxy.ledger.effects()


# A server's own words in our errors


def stored_with(proxy, secret):
    return [name for name in files_with(proxy.home, secret) if name != "bank.log"]


@pytest.mark.parametrize("poison", [False, True])
def test_a_siblings_error_does_not_quote_the_servers_output(proxy, poison):
    family = Family(proxy, record="digests")
    ann, bob = family.delegate("ann"), family.delegate("bob")
    pending = bob.start("bank__charge", {"gate": "/never"})
    proxy.ledger.wait_for("effect")
    ann.call("bank__leak", {"text": "secret-4711", "die": True, "poison": poison})
    assert "exited with status 3" in words(pending.result())
    later = bob.call("bank__echo")
    assert ("could not be sent" in words(later)) == poison
    bob.call("durable_calls")
    assert not knows(bob, "secret-4711")
    assert stored_with(proxy, "secret-4711") == []


@pytest.mark.parametrize("record", ["payloads", "digests"])
def test_a_sole_user_is_told_why_its_server_died_and_the_journal_is_not(proxy, record):
    proxy.configure(talkative(proxy), record=record, tools={"bank/leak": {"record": "digests"}})
    client = proxy.connect()
    client.call("bank__leak", {"text": "secret-4711"})
    died = client.call("bank__charge", {"fault": "exit_after"})
    assert "Its last output: The bank is open. | working on secret-4711" in words(died)
    client.call("bank__echo")  # a call that is held for the restart has its arguments stored
    client.call("bank__leak", {"text": "secret-4711", "die": True, "poison": True})
    assert "cannot replay" in words(client.call("bank__echo"))
    assert "bank.log" in proxy.show(call_id(died))["reason"]
    assert stored_with(proxy, "secret-4711") == []


def test_why_a_server_does_not_start_is_told_to_its_user_and_to_no_delegate(proxy):
    proxy.configure(talkative(proxy), control_tools=EVERY_CONTROL_TOOL, record="digests")
    earlier = proxy.connect()
    issued = grant(earlier, "ann")
    earlier.call("bank__leak", {"text": "secret-4711", "poison": True})
    client = proxy.connect()
    assert "secret-4711" in words(client.call("bank__echo"))
    refused = words(client.call("bank__echo", meta=issued.meta))
    assert ("exited with status 1" in refused, "secret-4711" in refused) == (True, False)
    assert "secret-4711" in proxy.run("--json", "tools").stdout
    assert set(stored_with(proxy, "secret-4711")) <= {"worker.log"}


def test_a_delegates_stderr_stops_showing_a_server_that_has_taken_over_anothers_call(proxy):
    proxy.configure(talkative(proxy), control_tools=EVERY_CONTROL_TOOL, tools={"bank/leak": {"approval": {}}})
    root = proxy.connect()
    issued, held = grant(root, "ann"), begin(root, "bank__leak", text="secret-4711")
    root.close()
    ann = proxy.connect(env=issued.env)
    ann.call("bank__echo")
    eventually(lambda: len(proxy.workspaces()) == 1)
    proxy.cli("approve", held)
    eventually(lambda: files_with(proxy.home / "logs", "working on secret-4711"))
    assert len(proxy.ledger.entries("started")) == 2  # so it ran on the delegate's own process
    ann.close()
    ann.process.wait(30)
    assert ann.stdout_closed.wait(30)
    assert ("The bank is open." in ann.stderr, "secret-4711" in ann.stderr) == (True, False)
