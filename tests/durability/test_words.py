"""What a model reads from us: that it can see it, and that it can do what it is told."""

import json

import jsonschema
import pytest

from tests.durability.kit import (
    BACKGROUND,
    KEY,
    TIMED_OUT,
    first_call,
    pause_between_tries,
    timed_out,
    under_way,
    wait_for_events,
    words,
)
from tests.support.bank_tools import TOOLS
from tests.support.client import MODERN
from tests.support.proxy import call_id, eventually

OPEN = {"type": "object", "properties": {"ref": {"type": "string"}, "charged": {"type": "number"}}}
CLOSED = {**OPEN, "additionalProperties": False}
LOST = {"ref": "a", "fault": "exit_after", "fault_times": 1}


def with_output_schema(proxy, schema, **durable):
    extra = proxy.root / "tools.json"
    extra.write_text(json.dumps([{**TOOLS["charge"][0], "outputSchema": schema}] if schema else []))
    proxy.configure({"bank": proxy.bank("--tools", extra)}, **durable)


@pytest.mark.parametrize(
    ("name", "schema", "place"),
    [
        ("codex-mcp-client", None, "structured"),
        ("claude-code", OPEN, "structured"),
        ("claude-code", CLOSED, "link"),
        ("codex-mcp-client", CLOSED, "text alone"),
        ("codex-mcp-client", {**OPEN, "maxProperties": 2}, "text alone"),
        ("unheard-of", None, "text alone"),
    ],
)
def test_a_replays_note_is_where_its_client_shows_it_and_breaks_no_schema(proxy, name, schema, place):
    with_output_schema(proxy, schema)
    client = proxy.connect(name=name)
    arguments, gate = timed_out(proxy, client)
    gate.open()
    result = client.call("bank__charge", arguments)
    structured = dict(result["structuredContent"])
    jsonschema.validate(structured, schema or {})
    links = [block["name"] for block in result["content"] if block["type"] == "resource_link"]
    assert "identical call" in result["content"][-1]["text"]
    assert ("identical call" in structured.pop("mcp-durable", "")) is (place == "structured")
    assert ("identical call" in "".join(links)) is (place == "link")
    assert (structured, result.get("isError")) == ({"ref": "a", "charged": 5}, None)


def sent_twice(proxy, schema):
    """Codex sends a write again while its first request waits: the client, the arguments and the second result."""
    with_output_schema(proxy, schema)
    client = proxy.connect(name="codex-mcp-client")
    first, arguments, gate = under_way(proxy, client, amount=5)
    pause_between_tries()
    second = client.start("bank__charge", arguments)
    wait_for_events(proxy, "joined", 2)
    gate.open()
    assert first.result()["structuredContent"] == {"ref": "a", "charged": 5}
    return client, arguments, second.result()


@pytest.mark.parametrize(("schema", "is_error"), [(OPEN, None), (CLOSED, True)])
def test_a_write_that_may_be_a_deliberate_repeat_is_never_joined_unseen(proxy, schema, is_error):
    _, _, result = sent_twice(proxy, schema)
    shown = json.dumps(result.get("structuredContent", result["content"]))
    assert (result.get("isError"), "identical call" in shown, "charged" in shown) == (is_error, True, True)
    assert len(proxy.ledger.effects()) == 1


def test_a_blind_retry_of_that_error_gets_the_answer(proxy):
    client, arguments, _ = sent_twice(proxy, CLOSED)
    assert client.call("bank__charge", arguments)["structuredContent"] == {"ref": "a", "charged": 5}
    assert len(proxy.ledger.effects()) == 1


def test_that_error_says_how_to_have_the_second_effect(proxy):
    client, _, result = sent_twice(proxy, CLOSED)
    assert '"run_again"' in words(result)
    client.call("durable_resolve", {"call_id": call_id(result), "outcome": "run_again", "evidence": "Two are due."})
    assert len(proxy.ledger.wait_for("effect", 2)) == 2


@pytest.mark.parametrize(("ends", "said"), [(False, "is still running"), (True, "took effect")])
@pytest.mark.parametrize("name", ["unheard-of", "claude-code"])
def test_the_next_answer_mentions_a_write_that_timed_out_once(proxy, name, ends, said):
    client = proxy.connect(name=name)
    _, gate = timed_out(proxy, client)
    if ends:
        gate.open()
    write = first_call(proxy, "completed" if ends else "running")
    assert write["id"] not in json.dumps(proxy.connect(name=name).call("bank__balance"))

    result = client.call("bank__balance")
    shown = json.dumps(result["structuredContent"]) if name == "claude-code" else words(result)
    assert all(part in shown for part in (write["id"], "timed out", said))
    assert write["id"] not in json.dumps(client.call("bank__balance"))


def test_a_stateless_client_hears_of_it_too(proxy):
    proxy.configure(hand_off_after="off")
    client = proxy.serve_http("--client-timeout", "500ms").connect(MODERN)
    late = call_id(client.call("bank__charge", {"sleep": 0.6}))
    assert late in words(client.call("bank__balance"))


def test_nothing_is_mentioned_of_a_read_a_keyed_write_or_one_that_was_collected(proxy):
    client, gate = proxy.connect(), proxy.gate()
    for tool, meta in (("bank__balance", None), ("bank__refund", {KEY: "k"})):
        client.start(tool, {"gate": gate.path}, meta).cancel(TIMED_OUT)
    proxy.ledger.wait_for("received", 2)
    arguments, held = timed_out(proxy, client)
    held.open()
    assert "timed out" not in words(client.call("bank__charge", arguments))
    assert "timed out" not in words(client.call("bank__echo"))


@pytest.mark.parametrize("has_read", [True, False])
def test_a_read_only_tool_is_suggested_only_where_there_is_one(proxy, has_read):
    proxy.configure(tools={} if has_read else {"bank/*": {"effect": "write"}})
    said = words(proxy.connect().call("bank__charge", LOST))
    assert ("read-only tool of bank" in said, "Ask the user whether it did" in said) == (has_read, not has_read)


def test_with_no_control_tool_a_model_is_sent_to_none(proxy):
    proxy.configure(control_tools=[], hand_off_after="100ms")
    client = proxy.connect()
    handed = words(client.call("bank__charge", {"gate": proxy.gate().path}))
    lost = eventually(lambda: "unknown" in (said := words(client.call("bank__charge", LOST))) and said)
    assert "durable_" not in handed + lost
    assert ("same arguments" in handed, "mcp-durable resolve" in lost) == (True, True)


@pytest.mark.parametrize(("rule", "meta"), [({"dedupe": "off"}, None), ({}, BACKGROUND)])
def test_calling_again_is_not_suggested_where_that_would_run_it_again(proxy, rule, meta):
    proxy.configure(tools={"bank/charge": rule}, hand_off_after="100ms")
    said = words(proxy.connect().call("bank__charge", {"gate": proxy.gate().path}, meta))
    assert ("same arguments" in said, "Do not repeat it" in said) == (False, True)


def test_a_settled_write_that_must_be_told_as_an_error_stays_in_the_way(proxy):
    with_output_schema(proxy, CLOSED)
    client = proxy.connect()
    proxy.cli("resolve", lost := call_id(client.call("bank__charge", LOST)), "applied", "--evidence", "The statement.")
    for _ in range(3):
        told = client.call("bank__charge", LOST)
        assert (told["isError"], "it took effect" in words(told), '"run_again"' in words(told)) == (True, True, True)
    assert len(proxy.ledger.effects()) == 1
    proxy.cli("resolve", lost, "run_again", "--evidence", "A second one is wanted.")
    assert len(proxy.ledger.wait_for("effect", 2)) == 2


def test_an_approval_prompt_has_the_arguments_in_its_first_three_lines(proxy):
    proxy.configure(tools={"bank/charge": {"approval": {"elicit": True}}})
    handlers = {"elicitation/create": lambda params: {"action": "decline"}}
    client = proxy.connect(capabilities={"elicitation": {}}, handlers=handlers)
    client.call("bank__charge", {"memo": "line\n" * 100, "ref": "a", "amount": 5000})
    question, arguments, choice = client.questions[0]["params"]["message"].split("\n")
    assert ("bank/charge" in question, "Accept" in choice) == (True, True)
    assert arguments.startswith('{"ref": "a", "amount": 5000, "memo": "line\\n')
