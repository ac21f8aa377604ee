"""The span outbox, its settings, and the metrics that leave with it."""

import asyncio
import json
import random
import ssl
import subprocess
import sys

import pytest
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased

from mcp_durable.catalog.settings import Settings, Telemetry
from mcp_durable.core.tracing import TraceContext
from mcp_durable.evidence import telemetry
from mcp_durable.evidence.sampling import Sampler
from mcp_durable.evidence.service import check_endpoint
from mcp_durable.evidence.variables import Variables
from tests.evidence.kit import BACKGROUND, charge, leave
from tests.support import tools
from tests.support.collector import Collector, GrpcCollector, attributes_of, spans_in
from tests.support.proxy import eventually, free_port

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"


def outboxes(proxy):
    return proxy.cli("stats")["outboxes"]


def outbox(proxy):
    (found,) = outboxes(proxy)
    return found


def test_fifty_spans_outlast_a_backend_that_hangs_and_a_worker_that_is_killed(proxy, backend):
    backend.awake.clear()
    proxy.configure(telemetry={"endpoint": backend.url})
    client = proxy.connect(env={"OTEL_EXPORTER_OTLP_TIMEOUT": "30000"})
    ids = {charge(client, "first")}
    eventually(lambda: backend.posts)
    ids |= {charge(client, str(ref)) for ref in range(49)}
    assert len(backend.posts) == 1, "the other calls did not wait for the export that still hangs"
    proxy.kill_all()
    backend.awake.set()
    proxy.connect()

    # The dead worker's claim has most of a minute left, which is longer than this waits.
    assert sorted(span.call_id for span in backend.wait_for_spans(50, "execute_tool")) == sorted(ids)


def test_a_backend_and_a_receiver_that_hang_do_not_keep_a_worker_alive(proxy, backend, receiver):
    backend.awake.clear(), receiver.awake.clear()
    proxy.configure(telemetry={"endpoint": backend.url}, webhooks=[{"url": receiver.url, "secret": "s"}])
    client = proxy.connect(env={"OTEL_EXPORTER_OTLP_TIMEOUT": "30000"})
    charge(client)
    eventually(lambda: backend.posts and receiver.posts)
    leave(proxy, client)

    waiting = [(each["problem"], each["waiting_events"] or each["waiting_notices"]) for each in outboxes(proxy)]
    assert [(problem, bool(count)) for problem, count in waiting] == [(None, True)] * 2, "it left before any timeout"


def test_spans_wait_for_a_backend_that_is_not_there_yet_and_then_for_one_that_errs(proxy):
    port = free_port()
    proxy.configure(telemetry={"endpoint": f"http://127.0.0.1:{port}"})
    client = proxy.connect()
    id = charge(client)
    assert "cannot be reached" in eventually(lambda: outbox(proxy)["problem"], interval=0.3)
    with Collector(port) as backend:
        statuses = iter([503])
        backend.answer = lambda post: next(statuses, 200)
        assert backend.wait_for_span("execute_tool").call_id == id
        leave(proxy, client)
    assert {"sent": 3, "dropped": 0, "problem": None}.items() <= outbox(proxy).items()
    assert client.stderr.count("Spans must wait") == 1


def test_workers_that_share_a_journal_send_each_span_once_and_only_to_its_own_backend(proxy, backend):
    with Collector() as other:
        clients = [proxy.connect(env={ENDPOINT: url}) for url in (backend.url, backend.url, other.url, None)]
        made = [[charge(client, f"{n}-{ref}") for ref in range(15)] for n, client in enumerate(clients)]
        backend.wait_for_spans(90), other.wait_for_spans(45)
        leave(proxy, *clients)

        assert sorted(span.call_id for span in backend.spans()) == sorted(3 * (made[0] + made[1]))
        assert sorted(span.call_id for span in other.spans()) == sorted(3 * made[2])


def test_a_full_outbox_drops_its_oldest_and_says_so(proxy, backend):
    backend.answer = lambda post: 503
    proxy.configure(telemetry={"endpoint": backend.url, "outbox_limit": 20})
    client = proxy.connect()
    ids = [charge(client, str(ref)) for ref in range(20)]
    eventually(lambda: "outbox is full" in client.stderr and outbox(proxy)["waiting_events"] == 20, interval=0.3)
    backend.answer = lambda post: 200
    backend.wait_for_span("execute_tool", ids[-1])

    assert [span.call_id for span in backend.spans("execute_tool")] == ids[-4:]
    assert outbox(proxy)["dropped"] >= 80


def test_a_batch_that_is_too_large_is_split_and_one_that_is_malformed_is_counted(proxy, backend):
    backend.answer = lambda post: 413 if post.path == "/v1/traces" and len(spans_in(post.body)) > 4 else 200
    client = proxy.connect(env={ENDPOINT: backend.url})
    for ref in range(10):
        charge(client, str(ref))
    assert len(backend.wait_for_spans(30)) == 30
    backend.answer = lambda post: 400
    charge(client, "refused")
    eventually(lambda: outbox(proxy)["dropped"] == 3, interval=0.3)


def test_the_standard_variables_configure_it_and_sampling_is_honoured(proxy, backend):
    env = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{backend.url}/own/traces",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-tenant=a%20b",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_SERVICE_NAME": "payments",
        "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=test",
        "OTEL_TRACES_SAMPLER": "parentbased_always_off",
    }
    client = proxy.connect(env=env)
    charge(client, "root")
    charge(client, "unsampled", {"traceparent": f"00-{'1' * 32}-{'2' * 16}-00"})
    id = charge(client, "sampled", {"traceparent": f"00-{'3' * 32}-{'4' * 16}-01"})
    span = backend.wait_for_span(kind="SERVER")

    assert {each.call_id for each in backend.spans()} == {id}
    assert {"service.name": "payments", "deployment.environment.name": "test"}.items() <= span.resource.items()
    assert {(post.path, post.headers["x-tenant"]) for post in backend.posts} == {("/own/traces", "a b")}
    assert [call["_meta"]["traceparent"][-2:] for call in proxy.ledger.entries("received")] == ["00", "00", "01"]


def test_grpc(proxy):
    with GrpcCollector() as backend:
        proxy.configure(telemetry={"endpoint": backend.url, "protocol": "grpc", "headers": {"X-Key": "k"}})
        id = charge(client := proxy.connect())
        assert backend.wait_for_span("execute_tool bank__charge").call_id == id
        assert backend.posts[0].headers["x-key"] == "k"
        leave(proxy, client)


def test_metrics_and_stats_give_the_same_recovery_figures(proxy, backend):
    proxy.configure(telemetry={"endpoint": backend.url}, tools={"bank/refund": {"approval": True}})
    client = proxy.connect(env={"OTEL_METRIC_EXPORT_INTERVAL": "300"})
    for _ in range(3):
        charge(client, meta={"mcp-durable/idempotency-key": "k"})
    for ref in "abc":
        client.call("bank__refund", {"ref": ref}, BACKGROUND)
    approved, cancelled, _ = (call["id"] for call in proxy.calls("--state", "held"))
    proxy.cli("approve", approved)
    proxy.cli("cancel", cancelled)
    proxy.wait_for_state(approved, "completed")
    charge(client, "lost", fault="exit_after")

    def figures():
        def total(name):
            metric = backend.metrics().get(name)
            points = getattr(metric, metric.WhichOneof("data")).data_points if metric else []
            return sum(point.count if hasattr(point, "count") else point.as_int for point in points)

        return {name: total(f"mcp_durable.{name}") for name in expected}

    expected = {"duplicates_prevented": 2, "unknown_outcomes": 1, "time_to_resume": 1, "time_to_cancel": 1}
    expected |= {"calls.held": 1, "calls.unknown": 1, "call.duration": 4}
    eventually(lambda: figures() == expected, message=figures, interval=0.2)
    stats, metrics = proxy.cli("stats"), backend.metrics()
    assert (stats["duplicates_prevented"], stats["unknown_outcomes"], stats["held"]) == (2, 1, {"approval": 1})
    for name in ("time_to_resume", "time_to_cancel"):
        (point,) = metrics[f"mcp_durable.{name}"].histogram.data_points
        assert (stats[name]["count"], stats[name]["max"]) == (1, pytest.approx(point.max, abs=1e-5))
    for name in ("mcp.server.operation.duration", "mcp.client.operation.duration", "mcp_durable.journal_latency"):
        assert metrics[name].histogram.data_points[0].explicit_bounds[-1] >= 7 * 86400
    point = metrics["mcp.client.operation.duration"].histogram.data_points[0]
    assert attributes_of(point.attributes)["gen_ai.tool.name"] == "charge"
    leave(proxy, client)
    assert proxy.cli("stats")["journal_latency"]["count"] > 0
    assert "duplicates prevented  2" in proxy.run("stats").stdout


def test_the_endpoint_check(backend):
    def check(url):
        return asyncio.run(check_endpoint(Settings(), Variables({ENDPOINT: url})))

    assert check("") is None
    assert check(f"{backend.url}/v1/traces") == (True, f"{backend.url} takes traces")
    assert backend.posts[0].path == "/v1/traces"
    backend.answer = lambda post: 401
    assert check(f"{backend.url}/hush") == (False, f"{backend.url} answered HTTP 401")
    assert telemetry.destination(Telemetry(endpoint=backend.url), Variables({"OTEL_SDK_DISABLED": "true"})) is None


def test_an_https_backend_must_have_a_certificate_that_is_trusted(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=backend -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([tools.program("openssl"), *request.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Collector(tls=tls) as backend:

        def check(trusted):
            environ = {ENDPOINT: backend.url, "OTEL_EXPORTER_OTLP_CERTIFICATE": str(trusted)}
            return asyncio.run(check_endpoint(Settings(), Variables(environ)))

        assert "CERTIFICATE_VERIFY_FAILED" in check("")[1]
        assert "certificates" in check(tmp_path / "missing")[1]
        assert not backend.posts
        assert check(certificate)[0]


def test_ratio_sampling_agrees_with_the_sdk():
    ours = Sampler(Variables({"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.3"}))
    seeded = random.Random(1)
    for trace_id in (seeded.getrandbits(128) for _ in range(500)):
        theirs = TraceIdRatioBased(0.3).should_sample(None, trace_id, "").decision.is_sampled()
        assert ours.sampled(f"{trace_id:032x}", None) == theirs


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("", [True, True, False]),
        ("always_on", [True, True, True]),
        ("always_off", [False, False, False]),
        ("parentbased_always_on", [True, True, False]),
        ("parentbased_always_off", [False, True, False]),
        ("parentbased_traceidratio", [False, True, False]),
    ],
)
def test_each_sampler_with_no_parent_a_sampled_one_and_an_unsampled_one(name, expected):
    sampler = Sampler(Variables({"OTEL_TRACES_SAMPLER": name, "OTEL_TRACES_SAMPLER_ARG": "0.5"}))
    parents = [None, TraceContext("f" * 32, "1" * 16, True), TraceContext("f" * 32, "1" * 16, False)]
    assert [sampler.sampled("f" * 32, parent) for parent in parents] == expected


def test_with_default_settings_nothing_heavy_is_imported(proxy):
    code = """
import asyncio, json, pathlib, sys
from mcp_durable.catalog.settings import Settings
from mcp_durable.evidence.service import Evidence
from mcp_durable.journal import Journal

async def main(home=pathlib.Path("home").absolute()):
    journal = await Journal.open(home, Settings())
    await Evidence(journal, Settings(), home=home, worker_id="w", environ={}).stop(5)
    await journal.close()

asyncio.run(main())
print(json.dumps(sorted({name.partition(".")[0] for name in sys.modules})))
"""
    process, output = proxy.spawn([sys.executable, "-c", code])
    assert process.wait(60) == 0
    assert not {"opentelemetry", "httpx2", "cryptography", "grpc"} & set(json.loads(output.read_text()))


def test_the_proxy_is_the_one_that_the_workspaces_environment_names(backend):
    environ = {ENDPOINT: "http://collector.invalid", "http_proxy": backend.url}
    assert asyncio.run(check_endpoint(Settings(), Variables(environ))) == (
        True,
        "http://collector.invalid takes traces",
    )
    assert [post.path for post in backend.posts] == ["http://collector.invalid/v1/traces"]
