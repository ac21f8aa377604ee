"""A 2025 session is served by any replica, and outlives the one that began it."""

import base64
import json
import sqlite3
import threading
import time
from contextlib import closing

import psycopg

from tests.support.postgres import query
from tests.support.proxy import call_id, call_meta, eventually
from tests.support.streams import Stream
from tests.support.waiting import TIMEOUT

FORM = {"message": "Sure?", "requestedSchema": {"type": "object"}}
QUESTIONS = {
    "elicitation/create": (FORM, {"action": "decline"}),
    "sampling/createMessage": ({"messages": [], "maxTokens": 1}, {"role": "assistant", "model": "m", "content": {}}),
    "roots/list": ({}, {"roots": [{"uri": "file:///work"}]}),
}


def at(replica, client):
    """The same client, whose next messages go to this replica."""
    client.url = replica.url
    return client


def effects(proxy, ref):
    return len(proxy.ledger.effects("charge", ref=ref))


def ping(client, **headers):
    return client.write(json.dumps({"jsonrpc": "2.0", "id": "ping", "method": "ping"}), headers).status


def change(proxy, statement):
    """In place of waiting."""
    if proxy.store:
        query(proxy.store, statement)
    else:
        with closing(sqlite3.connect(proxy.home / "journal.db", TIMEOUT, isolation_level=None)) as journal:
            journal.execute(statement)


def log(client, level):
    """Whether a message of that level, which a call causes, reaches the client."""
    before = len(client.notifications)
    client.call("bank__notify", {"method": "notifications/message", "params": {"level": level, "data": "x"}})
    return any(each["method"] == "notifications/message" for each in client.notifications[before:])


def test_any_replica_serves_any_request_of_a_session(team):
    replicas = team.start(3)
    for check in (
        a_stop_cancels_just_that_call,
        a_retry_after_a_timeout_runs_once_and_a_repeat_runs,
        a_retry_that_overtakes_the_cancel_of_an_answer_runs_once,
        a_retry_in_silence_is_known_by_its_connection,
        a_reply_reaches_the_replica_that_asked,
        the_log_level_and_the_subscriptions_hold_everywhere,
        a_lost_stream_goes_on_elsewhere,
        only_its_caller_has_it_and_delete_ends_it_everywhere,
    ):
        check(team.proxy, *replicas)
    assert not any("Traceback" in each.stderr for each in replicas)
    eventually(lambda: query(team.proxy.store, "SELECT count(*) FROM letters") == [(0,)])


def a_stop_cancels_just_that_call(proxy, first, second, third):
    client, gate = first.connect(), proxy.gate()
    slow = {"gate": gate.path, "effect_at": "end"}
    doomed = at(second, client).start("bank__charge", {"ref": "doomed", **slow})
    spared = at(first, client).start("bank__charge", {"ref": "spared", **slow})
    proxy.ledger.wait_for("received", 2, arguments=slow)
    at(third, client)
    doomed.cancel("AbortError: This operation was aborted")
    proxy.ledger.wait_for("cancelled", arguments={"ref": "doomed"})
    gate.open()
    spared.result()
    assert (effects(proxy, "doomed"), effects(proxy, "spared")) == (0, 1)


def a_retry_after_a_timeout_runs_once_and_a_repeat_runs(proxy, first, second, third):
    client = first.connect()
    for ref, retried_at in (("there", first), ("elsewhere", third)):
        arguments = {"ref": ref, "gate": (gate := proxy.gate()).path}
        pending = at(first, client).start("bank__charge", arguments)
        proxy.ledger.wait_for("effect", arguments={"ref": ref})
        at(second, client)
        pending.cancel("Request timed out")
        retry = Stream.call(at(retried_at, client), arguments)
        gate.open()
        assert (retry.answer()["structuredContent"]["ref"], effects(proxy, ref)) == (ref, 1)

    # The answer crosses the cancel, so the client throws it away.
    answered = at(first, client).start("bank__charge", {"ref": "crossed"})
    answered.result()
    at(second, client)
    answered.cancel("Request timed out")
    assert call_id(at(third, client).call("bank__charge", {"ref": "crossed"})) == call_id(answered.result())
    at(second, client).call("bank__charge", {"ref": "crossed"})
    assert effects(proxy, "crossed") == 2


def a_retry_that_overtakes_the_cancel_of_an_answer_runs_once(proxy, first, second, third):
    client, again, gate = first.connect(), third.connect(), proxy.gate()
    answered = client.start("bank__charge", arguments := {"ref": "overtaken", "gate": gate.path})
    proxy.ledger.wait_for("effect", arguments={"ref": "overtaken"})
    for replica in (second, third):
        ping(at(replica, client))
    time.sleep(1.1)  # nobody gives up sooner

    # Every round waits for this table. So no letter is read, and the answer is written after its client has given up.
    with psycopg.connect(proxy.store) as blocking:
        blocking.execute("LOCK TABLE tree_pings")
        cancelling = threading.Thread(target=lambda: at(second, client) and answered.cancel("Request timed out"))
        cancelling.start()
        eventually(lambda: query(proxy.store, "UPDATE letters SET posted_at = 1e10 WHERE is_urgent = 1 RETURNING 1"))
        gate.open()
        answered.result()
        retry = again.start("bank__charge", arguments)
        time.sleep(0.4)  # longer than any twin waits for a cancel that it does not know of
    cancelling.join()
    assert (call_id(retry.result()), effects(proxy, "overtaken")) == (call_id(answered.result()), 1)
    for replica in (first, second):
        at(replica, client).call("bank__charge", {"ref": "overtaken", "sleep": 0.6})
    assert effects(proxy, "overtaken") == 3, "a deliberate repeat still runs"


def a_retry_in_silence_is_known_by_its_connection(proxy, first, second, third):
    client, gate = first.connect(), proxy.gate()
    client.start("bank__charge", arguments := {"ref": "silent", "gate": gate.path})
    proxy.ledger.wait_for("effect", arguments={"ref": "silent"})
    time.sleep(1.1)  # equal calls within a second were sent together
    retry = Stream.call(at(second, client), arguments)
    gate.open()
    assert (call_meta(retry.answer())["replayed"], effects(proxy, "silent")) == (True, 1)


def a_reply_reaches_the_replica_that_asked(proxy, first, second, third):
    def replying(reply):
        return lambda _: at(third, client) and reply

    handlers = {method: replying(reply) for method, (_, reply) in QUESTIONS.items()}
    capabilities = {"elicitation": {}, "sampling": {}, "roots": {}}
    client = first.connect(capabilities=capabilities, handlers=handlers)
    for asker in (first, second):
        for method, (params, reply) in QUESTIONS.items():
            result = at(asker, client).call("bank__ask", {"method": method, "params": params})
            assert result["structuredContent"]["replies"] == [reply]
    assert len({each["id"] for each in client.questions}) == len(client.questions)


def the_log_level_and_the_subscriptions_hold_everywhere(proxy, first, second, third):
    client = first.connect(listen=False)
    assert log(at(second, client), "info")
    at(first, client).send("logging/setLevel", {"level": "error"}).result()
    for replica in (second, third):
        assert (log(at(replica, client), "info"), log(client, "error")) == (False, True)

    def update(uri):
        client.call("bank__notify", {"method": "notifications/resources/updated", "params": {"uri": uri}})

    def heard():
        return {each["params"]["uri"] for each in client.notifications if each["method"].endswith("/updated")}

    at(first, client).send("resources/subscribe", {"uri": "bank://rates"}).result()
    at(third, client).listen()
    at(second, client).send("resources/subscribe", {"uri": "bank://terms"}).result()
    at(third, client).send("resources/unsubscribe", {"uri": "bank://rates"}).result()
    for replica in (first, second):
        ping(at(replica, client))
    update("bank://rates")
    update("bank://terms")
    assert eventually(heard) == {"bank://terms"}

    earlier = client._listening
    at(first, client).listen()
    assert earlier.ended.wait(TIMEOUT), "a session has one stream of its own"


def a_lost_stream_goes_on_elsewhere(proxy, first, second, third):
    client, gate = first.connect(capabilities={"elicitation": {}}), proxy.gate()
    after = Stream.call(client, arguments := {"ref": "cut", "gate": gate.path}).cut_once_placed()
    resumed = Stream(at(second, client), after=after)
    gate.open()
    assert (resumed.answer()["structuredContent"]["ref"], effects(proxy, "cut")) == ("cut", 1)
    assert Stream(at(third, client), after=resumed.last_id).status == 204
    client.call("bank__charge", arguments)
    assert effects(proxy, "cut") == 2, "it was delivered, so this is a repeat"

    # An SDK comes back for a request that it has given up, and would throw the answer away.
    arguments = {"ref": "given up", "gate": (gate := proxy.gate()).path}
    after = Stream.call(at(first, client), arguments, id="given up").cut_once_placed()
    client.notify("notifications/cancelled", {"requestId": "given up", "reason": "Request timed out"})
    gate.open()
    assert Stream(at(second, client), after=after).status == 204
    assert (call_meta(client.call("bank__charge", arguments))["replayed"], effects(proxy, "given up")) == (True, 1)

    # Its question comes while nobody reads, and the replica has not noticed.
    question = {"method": "elicitation/create", "params": FORM, "gate": (gate := proxy.gate()).path, "effect_at": "end"}
    unread = Stream.call(at(first, client), question, tool="bank__ask")
    after = unread.once_placed()
    gate.open()
    next(filter(None, unread))
    resumed = Stream(at(second, client), after=after)
    asked = next(filter(None, resumed))
    at(third, client).write(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": {"action": "cancel"}}))
    assert resumed.answer()["structuredContent"]["replies"] == [{"action": "cancel"}]

    prompt = {"jsonrpc": "2.0", "id": "prompt", "method": "prompts/get", "params": {"name": "bank__interview"}}
    after = Stream(at(first, client), prompt).cut()
    [told] = filter(None, Stream(at(second, client), after=after))
    assert (told["id"], "Make the same request again" in told["error"]["message"]) == ("prompt", True)


def only_its_caller_has_it_and_delete_ends_it_everywhere(proxy, first, second, third):
    client = first.connect()
    other = {"authorization": f"Bearer {proxy.cli('delegate', '--to', 'other', '--scope', 'bank/*')['token']}"}
    for replica in (first, second):
        assert (ping(at(replica, client), **other), client.write(None, other, "DELETE").status) == (404, 404)
        assert ping(client) == 200

    # An event's id is no right to the call that it names.
    secret, delegate = call_id(client.call("bank__charge", {"ref": "secret"})), first.connect(headers=other)
    own = Stream.call(delegate, {"ref": "own", "gate": proxy.gate().path}).cut_once_placed()
    cursor, _, trail = own.partition("~")
    forged = [*json.loads(base64.urlsafe_b64decode(trail + "=="))[:-1], [secret, "own"]]
    after = f"{cursor}~{base64.urlsafe_b64encode(json.dumps(forged).encode()).decode().rstrip('=')}"
    assert "There is no call" in list(Stream(at(second, delegate), after=after))[-1]["error"]["message"]
    assert [Stream(delegate, after=f"{cursor}~{junk}").status for junk in ("A", "W10", "____", "bnVsbA")] == [204] * 4

    assert at(third, client).write(None, method="DELETE").status == 200
    assert [ping(at(replica, client)) for replica in (first, second, third)] == [404] * 3
    client.wait_for_stream_end()


def test_a_session_outlives_its_replica(proxy, store):
    proxy.configure(
        {"bank": proxy.bank(transport="http")}, tools={"bank/refund": {"approval": True}}, hand_off_after="off"
    )
    first = proxy.serve_http()
    client, abandoned = first.connect(), first.connect()
    client.send("logging/setLevel", {"level": "error"}).result()
    client.send("resources/subscribe", {"uri": "bank://rates"}).result()
    held = Stream.call(client, {"ref": "held"}, tool="bank__refund").once_placed()
    first.process.kill()

    second = proxy.serve_http()
    assert at(second, client).listen() == 200
    assert (log(client, "info"), log(client, "error")) == (False, True)
    client.call("bank__notify", {"method": "notifications/resources/updated", "params": {"uri": "bank://rates"}})
    client.wait_for_notification("notifications/resources/updated")
    resumed = Stream(client, after=held)
    change(proxy, f"UPDATE workers SET lease_until = 0 WHERE record LIKE '%\"pid\":{first.process.pid},%'")
    proxy.cli("approve", proxy.calls("--state", "held")[0]["id"])
    assert resumed.answer()["structuredContent"]["refunded"]
    assert len(proxy.ledger.effects("refund")) == 1

    change(proxy, "UPDATE sessions SET used_at = used_at - 90000")
    proxy.cli("prune")
    assert (ping(client), ping(at(second, abandoned))) == (200, 404), "a day ends only one that no replica has"
