"""What a backend is told, by real workers."""

import json
import time

from tests.evidence.kit import BACKGROUND, COMPENSATE, JOB, RECONCILE, TIMED_OUT, charge, exported, leave, moment
from tests.support.proxy import call_id, eventually

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"


def traced(proxy, backend, servers=None, telemetry=None, **durable):
    proxy.configure(servers, telemetry={"endpoint": backend.url, **(telemetry or {})}, **durable)
    return proxy.connect()


def test_a_call_is_three_spans_under_its_caller_and_the_upstream_gets_the_context(proxy, backend):
    id = charge(traced(proxy, backend), meta={"traceparent": TRACEPARENT, "tracestate": "vendor=1"})
    spans = {span.kind: span for span in backend.wait_for_spans(3)}
    request, call, attempt = spans["SERVER"], spans["INTERNAL"], spans["CLIENT"]

    assert [request.name, call.name, attempt.name] == [
        "tools/call bank__charge",
        "execute_tool bank__charge",
        "tools/call charge",
    ]
    assert [request.parent, call.parent, attempt.parent] == [PARENT, request.id, call.id]
    assert {span.trace_id for span in spans.values()} == {TRACE} == {proxy.show(id)["trace_id"]}
    assert request.start <= call.start <= attempt.start < attempt.end <= call.end <= request.end
    assert not any(span.failed or span["truncated"] for span in spans.values())
    assert (call.call_id, call["terminal_state"], call["effect"], call["replay_ref"]) == (
        id,
        "completed",
        "applied",
        id,
    )
    assert call["effect_digest"].startswith("sha256:")
    conventional = {"mcp.method.name": "tools/call", "mcp.protocol.version": "2025-11-25", "network.transport": "pipe"}
    assert conventional.items() <= request.attributes.items()
    assert {span["principal"] for span in spans.values()} == {"local"}
    assert str(proxy.workspace) not in str([span.attributes for span in spans.values()])
    assert call.resource["service.name"] == "mcp-durable"
    sent = proxy.ledger.entries("received", tool="charge")[0]["_meta"]
    assert (sent["traceparent"], sent["tracestate"]) == (f"00-{TRACE}-{attempt.id}-01", "vendor=1")


def test_a_malformed_traceparent_starts_a_new_trace_and_fails_no_call(proxy, backend):
    client = traced(proxy, backend)
    malformed = ["", "nonsense", 7, {}, f"00-{'0' * 32}-{PARENT}-01", f"ff-{TRACE}-{PARENT}-01", TRACEPARENT + "-x"]
    for ref, value in enumerate(malformed):
        charge(client, str(ref), {"traceparent": value, "tracestate": "\n"})
    requests = backend.wait_for_spans(len(malformed), kind="SERVER")

    assert len(proxy.ledger.effects("charge")) == len({span.trace_id for span in requests} - {TRACE}) == len(malformed)
    assert not any(span.parent or span.failed for span in requests)


def test_context_comes_from_an_http_header_and_can_be_a_link(proxy, backend):
    proxy.configure(telemetry={"endpoint": backend.url, "context": "link"})
    charge(proxy.serve_http().connect(headers={"traceparent": TRACEPARENT}))
    request = backend.wait_for_span(kind="SERVER")

    assert (request.parent, request.links) == ("", [(TRACE, PARENT)])
    assert request.trace_id != TRACE
    assert request.attributes["network.transport"] == "tcp"


def test_the_span_ends_when_the_upstream_answers_long_after_the_client_was_killed(proxy, backend):
    client, gate = traced(proxy, backend), proxy.gate()
    pending = client.start("bank__charge", {"ref": "a", "gate": gate.path})
    proxy.ledger.wait_for("effect")
    pending.cancel(TIMED_OUT)
    request = backend.wait_for_span(kind="SERVER")
    client.kill("group")
    assert not backend.spans("execute_tool")
    opened = time.time()
    gate.open()
    call = backend.wait_for_span("execute_tool")

    assert request["request_outcome"] == "left"
    assert request.end < opened < call.end
    assert (call["terminal_state"], call["effect"], call["truncated"]) == ("completed", "applied", False)


def test_after_every_process_is_killed_the_next_worker_exports_the_true_start(proxy, backend):
    before = time.time()
    traced(proxy, backend).start("bank__charge", {"ref": "a", "gate": proxy.gate().path})
    proxy.ledger.wait_for("effect")
    sent = time.time()
    proxy.kill_all()
    proxy.connect()
    spans = backend.wait_for_spans(3)
    call = backend.wait_for_span("execute_tool")

    assert all(span["truncated"] and before < span.start < sent for span in spans)
    assert abs(call.start - moment(proxy.show(call.call_id)["created_at"])) < 0.002
    assert (call["terminal_state"], call.attributes["error.type"]) == ("unknown", "unknown_outcome")

    proxy.cli("resolve", call.call_id, "applied", "--evidence", "the statement")
    settlement = backend.wait_for_span("reconcile")
    assert (settlement.links, settlement["effect"]) == ([(call.trace_id, call.id)], "applied")
    assert len(backend.spans("execute_tool")) == 1


def test_a_cancelled_call_keeps_its_usage(proxy, backend):
    client = traced(proxy, backend, tools={"bank/charge": {"cost": 2.5}})
    pending = client.start("bank__charge", {"progress": 3, "gate": proxy.gate().path}, {"progressToken": "p"})
    last = client.wait_for_notification("notifications/progress", 3)["params"]["progress"]
    pending.cancel("the user changed their mind")
    call = backend.wait_for_span("execute_tool")
    usage = json.loads(call["usage_so_far"])

    assert (call["terminal_state"], call["terminal_ack"], call["truncated"]) == ("cancelled", "unconfirmed", True)
    assert (usage["attempts"], usage["cost"], usage["last_progress"]) == (1, 2.5, last)
    assert min(usage["running_time"], usage["bytes_sent"]) > 0


def test_a_cancelled_write_is_an_error_and_a_retry_that_it_turns_away_is_none(proxy, backend):
    client, arguments = traced(proxy, backend), {"gate": proxy.gate().path}
    pending = client.start("bank__charge", arguments)
    proxy.ledger.wait_for("effect")
    pending.cancel("the user changed their mind")
    assert client.call("bank__charge", arguments)["isError"]
    call = backend.wait_for_span("execute_tool")
    [retry] = [span for span in backend.wait_for_spans(4) if span.kind == "SERVER" and span["how"] == "block"]

    assert (call["terminal_state"], call.attributes["error.type"]) == ("cancelled", "unknown_outcome")
    assert "error.type" not in retry.attributes


def test_an_approval_across_a_restart_is_a_child_span_and_a_wait_links_to_the_call(proxy, backend):
    id = charge(traced(proxy, backend, tools={"bank/charge": {"approval": True}}), meta=BACKGROUND)
    proxy.kill_all()
    killed = time.time()
    client = proxy.connect()
    proxy.cli("approve", id)
    client.call("durable_wait", {"call_id": id})
    call, approval = backend.wait_for_span("execute_tool"), backend.wait_for_span("approval")

    assert (approval.parent, approval.trace_id, approval["outcome"]) == (call.id, call.trace_id, "approved")
    assert call.start <= approval.start < killed < approval.end < call.end
    assert call["approval_ref"] == approval["approval_ref"] == proxy.show(id)["approval"]["ref"]
    assert not call["truncated"]
    assert backend.wait_for_span("tools/call durable_wait").links == [(call.trace_id, call.id)]


def test_jobs_probes_and_compensations_are_spans_under_their_calls(proxy, backend):
    rules = {"bank/start_job": {"job": JOB}, "bank/charge": {"reconcile": RECONCILE, "compensate": COMPENSATE}}
    client = traced(proxy, backend, tools=rules)
    job = call_id(client.call("bank__start_job"))
    lost = charge(client, fault="exit_after", fault_times=1)
    proxy.wait_for_state(lost, "completed")
    proxy.cli("compensate", lost)

    assert backend.wait_for_span("job").parent == backend.wait_for_span("execute_tool", job).id
    undo, call = backend.wait_for_span("compensate"), backend.wait_for_span("execute_tool", lost)
    assert (undo.parent, undo["parent_ref"], undo["effect"]) == (call.id, lost, "applied")
    assert backend.wait_for_span("tools/call refund").parent == undo.id
    probe = backend.spans("reconcile")[-1]
    assert (probe.parent, probe["settled_by"], probe["effect"]) == (call.id, "probe", "applied")


def test_a_delegates_calls_nest_under_the_call_that_delegated(proxy, backend):
    client, gate = traced(proxy, backend, tools={"bank/charge": {"delegate": {"scope": ["bank/echo"]}}}), proxy.gate()
    outer = charge(client, gate=gate.path, meta=BACKGROUND)
    proxy.ledger.wait_for("effect")
    token = proxy.ledger.entries("received", tool="charge")[0]["_meta"]["mcp-durable/envelope"]
    inner = call_id(client.call("bank__echo", {}, {"mcp-durable/envelope": token}))
    gate.open()
    above = backend.wait_for_span("execute_tool", outer)

    assert backend.wait_for_span("", inner, "SERVER").parent == above.id
    assert backend.wait_for_span("execute_tool", inner)["parent_ref"] == outer
    assert not any(token.encode() in post.body for post in backend.posts)


def test_errors_have_the_conventions_types(proxy, backend):
    client = traced(proxy, backend)
    client.call("bank__reply", {"result": {"content": [], "isError": True}})
    client.start("bank__reply", {"error": {"code": -32042, "message": "no"}}).wait()
    spans = backend.wait_for_spans(6)

    assert all(span.failed for span in spans)
    assert [span.attributes["error.type"] for span in spans] == ["tool_error"] * 3 + ["-32042"] * 3


def test_no_argument_result_free_text_or_secret_is_in_a_span_a_receipt_or_a_notice(proxy, backend, receiver):
    bank = {**proxy.bank(), "env": {"BANK_TOKEN": "hush-credential"}}
    hooks = [{"url": f"{receiver.url}/hush-path", "secret": "hush-signing"}]
    rules = {"bank/refund": {"approval": True}, "bank/start_job": {"job": JOB}}
    client = traced(proxy, backend, {"bank": bank}, {"headers": {"x-key": "hush-header"}}, tools=rules, webhooks=hooks)
    charge(client, "hush-argument", {"mcp-durable/idempotency-key": "hush-key", "baggage": "user=hush"})
    client.start("bank__reply", {"error": {"code": 1, "message": "hush-error"}}).wait()
    job = client.call("bank__start_job")["structuredContent"]["job_id"]
    for verb in ("deny", "cancel"):
        proxy.cli(verb, call_id(client.call("bank__refund", {"ref": verb}, BACKGROUND)), "--reason", "hush-reason")
    proxy.cli("resolve", charge(client, fault="exit_after"), "applied", "--evidence", "hush-evidence")
    backend.wait_for_span("reconcile")
    receiver.wait_for("call.ended", count=6)
    leave(proxy, client)

    said = [post.body for post in backend.posts + receiver.posts]
    said += [json.dumps(each).encode() for each in (exported(proxy), proxy.cli("stats"))]
    said += [path.read_bytes() for path in proxy.home.glob("logs/worker.log")]
    assert not [text for text in said if b"hush" in text or job.encode() in text]


def test_payloads_are_opt_in_and_one_too_large_is_left_out_whole(proxy, backend):
    client = traced(proxy, backend, telemetry={"capture_payloads": True})
    small, large = charge(client, "\ud800"), call_id(client.call("bank__big", {"bytes": 200_000}))
    attributes = backend.wait_for_span("execute_tool", small).attributes

    assert json.loads(attributes["gen_ai.tool.call.arguments"]) == {"ref": "\ud800", "amount": 5}
    assert json.loads(attributes["gen_ai.tool.call.result"])["structuredContent"]["charged"] == 5
    assert backend.wait_for_span("execute_tool", large)["result_left_out_bytes"] > 200_000


def test_a_name_that_protobuf_cannot_encode_holds_up_no_span(proxy, backend):
    proxy.configure(telemetry={"endpoint": backend.url})
    client = proxy.connect(name="odd\ud800")
    client.send("tools/call", {"name": "bank__echo"}, id=2**70).result()

    request = eventually(lambda: backend.spans(kind="SERVER"))[0]
    assert (request["client"], request.attributes["jsonrpc.request.id"]) == ("odd\\ud800", str(2**70))
