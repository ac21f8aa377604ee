"""Variables that were set for some other program stop nothing, and what can be honoured is."""

import json
import sys

import pytest

from mcp_durable.catalog.settings import Telemetry
from mcp_durable.evidence import telemetry
from mcp_durable.evidence.variables import Variables
from tests.evidence.kit import charge, leave
from tests.support.collector import GrpcCollector
from tests.support.proxy import eventually

OTLP = "OTEL_EXPORTER_OTLP"
ENDPOINT = f"{OTLP}_ENDPOINT"
UNUSABLE = {
    f"{OTLP}_PROTOCOL": "thrift",
    f"{OTLP}_COMPRESSION": "zstd",
    f"{OTLP}_TIMEOUT": "10s",
    f"{OTLP}_HEADERS": "Bearer hush,x-tenant=a",
    f"{OTLP}_METRICS_TEMPORALITY_PREFERENCE": "delta",
    "OTEL_RESOURCE_ATTRIBUTES": "oops,team=pay,\udcff=\udcff",
    "OTEL_TRACES_SAMPLER": "parentbased_jaeger_remote",
    "OTEL_TRACES_EXPORTER": "console",
    "OTEL_METRIC_EXPORT_INTERVAL": "0",
}
OF_LIBRARIES = {
    "OTEL_PROPAGATORS": "b3,xray",
    "OTEL_PYTHON_CONTEXT": "theirs",
    "OTEL_PYTHON_METER_PROVIDER": "theirs",
    "OTEL_PYTHON_TRACER_PROVIDER": "theirs",
    "OTEL_ATTRIBUTE_COUNT_LIMIT": "many",
    "OTEL_METRICS_EXEMPLAR_FILTER": "some",
    "OTEL_EXPERIMENTAL_RESOURCE_DETECTORS": "cloud",
    "PYTHONWARNDEFAULTENCODING": "1",
    "PYTHONWARNINGS": "error",
    "WEB_CONCURRENCY": "auto",
}


def read(environ, **settings):
    variables = Variables(environ)
    return telemetry.destination(Telemetry(**settings), variables), variables.notes


def test_each_unusable_value_is_named_once_and_every_span_arrives(proxy, backend):
    client = proxy.connect(env={ENDPOINT: backend.url, **UNUSABLE, **OF_LIBRARIES})
    id = charge(client)
    backend.wait_for_spans(3)
    later = proxy.connect(env={ENDPOINT: backend.url, **UNUSABLE, **OF_LIBRARIES})
    later.close()
    leave(proxy, client)

    assert {(span.call_id, span.resource["team"]) for span in backend.spans()} == {(id, "pay")}
    assert "mcp_durable.call.duration" in backend.metrics()
    assert {post.headers["x-tenant"] for post in backend.posts} == {"a"}
    for each in (client, later):
        assert {name: each.stderr.count(name) for name in UNUSABLE} == dict.fromkeys(UNUSABLE, 1)
    assert (client.stderr.count("mcp-durable: "), "hush" in client.stderr) == (len(UNUSABLE), False)


def test_json_and_deflate_are_honoured_until_the_backend_refuses_them(proxy, backend):
    env = {ENDPOINT: backend.url, f"{OTLP}_PROTOCOL": "http/json", f"{OTLP}_COMPRESSION": "deflate"}
    client = proxy.connect(env=env)
    charge(client, "a", {"traceparent": f"00-{'3a' * 16}-{'4b' * 8}-01"})
    backend.wait_for_spans(3)
    sent = [span for post in backend.posts for span in post.json["resourceSpans"][0]["scopeSpans"][0]["spans"]]
    (request,) = (span for span in sent if span["kind"] == 2)
    assert (request["traceId"], request["parentSpanId"]) == ("3a" * 16, "4b" * 8)
    assert {post.headers["content-encoding"] for post in backend.posts} == {"deflate"}

    backend.answer = lambda post: 400 if post.path == "/v1/traces" and "content-encoding" in post.headers else 200
    ids = []
    for ref in "bc":
        ids.append(charge(client, ref))
        backend.wait_for_spans(3, call_id=ids[-1])
    leave(proxy, client)
    assert [post.status for post in backend.posts].count(400) == client.stderr.count("plain protobuf") == 1
    assert "mcp_durable.call.duration" in backend.metrics()


def test_without_the_grpc_extra_spans_wait_for_a_worker_that_has_it(proxy):
    (hiding := proxy.root / "hiding").mkdir()
    (hiding / "sitecustomize.py").write_text("import sys; sys.modules['grpc'] = None")
    with GrpcCollector() as backend:
        env = {ENDPOINT: backend.url, f"{OTLP}_PROTOCOL": "grpc", f"{OTLP}_COMPRESSION": "deflate"}
        client = proxy.connect(env={**env, "PYTHONPATH": hiding})
        first = charge(client)
        leave(proxy, client)
        assert (client.stderr.count("mcp-durable[grpc]"), backend.posts) == (1, [])

        client = proxy.connect(env=env)
        backend.wait_for_spans(3, call_id=first)
        charge(client, "ends its server", fault="exit_after")
        backend.wait_for_spans(3, call_id=charge(client, "starts it again"))
        leave(proxy, client)
        assert "mcp_durable.call.duration" in backend.metrics()
        assert "Telemetry" not in client.stderr


def test_a_servers_variables_reach_it_and_do_not_break_our_libraries(proxy):
    (theirs := proxy.root / "theirs").mkdir()
    for name in ("click", "pydantic", "secrets"):
        (theirs / f"{name}.py").write_text("raise ImportError('not this one')")
    env = {**OF_LIBRARIES, "PYTHONPATH": str(theirs), ENDPOINT: "collector:4318"}
    seen = proxy.root / "seen.json"
    server = f"import json, os; open({str(seen)!r}, 'w').write(json.dumps(dict(os.environ)))"
    served = proxy.serve_http("--", sys.executable, "-I", "-c", server, env=env)

    assert env.items() <= json.loads(eventually(lambda: seen.exists() and seen.read_text())).items()
    assert served.stderr.count(f"{ENDPOINT} is not an http") == 1


def test_the_sdk_that_logs_in_is_imported_whatever_plugins_are_named(proxy):
    code = "from mcp_durable.platform import ambient; ambient.disregard_plugins(); import mcp_durable.wire.sdk"
    process, output = proxy.spawn([sys.executable, "-c", code], OF_LIBRARIES)
    assert (process.wait(60), output.read_text()) == (0, "")


def test_doctor_warns_of_what_is_not_used(proxy):
    proxy.configure({})
    checks = proxy.cli("doctor", env={ENDPOINT: "collector:4318"})["checks"]
    (check,) = (each for each in checks if each["name"] == "telemetry")
    assert (check["status"], ENDPOINT in check["detail"]) == ("warning", True)


def test_the_variables_of_another_backend_are_not_used_for_ours():
    theirs = {f"{OTLP}_HEADERS": "api-key=hush", f"{OTLP}_PROTOCOL": "http/json"}
    found, notes = read({ENDPOINT: "https://theirs.example", **theirs}, endpoint="http://ours.example")
    assert (found.traces.headers, found.traces.protocol, len(notes)) == ({}, "http/protobuf", 1)
    for environ in (theirs, {ENDPOINT: "http://ours.example/", **theirs}):
        found, notes = read(environ, endpoint="http://ours.example")
        assert (found.traces.headers, found.traces.protocol, notes) == ({"api-key": "hush"}, "http/json", [])


def test_a_header_that_cannot_be_sent_costs_no_other():
    headers = "a=1,b c=hush,d=hush%0Ahush,e=h%C3%BCsh,content-length=1,f-bin=2"
    for protocol, kept in (("http/protobuf", {"a": "1", "f-bin": "2"}), ("grpc", {"a": "1"})):
        found, notes = read({ENDPOINT: "http://c", f"{OTLP}_HEADERS": headers}, protocol=protocol)
        assert (found.traces.headers, len(notes), "hush" in str(notes)) == (kept, 3, False)


@pytest.mark.parametrize(
    ("given", "seconds"), [("2500", 2.5), ("5", 5), ("100", 1), ("0", 30), ("-1", 10), ("nan", 10)]
)
def test_a_timeout_is_one_that_a_backend_can_meet(given, seconds):
    assert read({ENDPOINT: "http://c", f"{OTLP}_TIMEOUT": given})[0].traces.timeout == seconds


def test_with_no_endpoint_nothing_is_said():
    assert read(UNUSABLE) == (None, [])
