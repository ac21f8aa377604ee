"""What the proxy posts to, on loopback: an OTLP backend and a webhook receiver.

with Collector() as backend:
    proxy.configure(telemetry={"endpoint": backend.url})
    span = backend.wait_for_span("execute_tool bank__charge")
"""

import base64
import contextlib
import gzip
import json
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from google.protobuf import json_format
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from tests.support.waiting import TIMEOUT, eventually

DECOMPRESSORS = {None: bytes, "gzip": gzip.decompress, "deflate": zlib.decompress}


@dataclass
class Post:
    path: str
    headers: dict
    body: bytes
    status: int | None = None

    @property
    def json(self):
        return json.loads(self.body)

    def protobuf(self, kind):
        """Its body as an OTLP request of this kind, in whichever encoding it came."""
        if self.headers.get("content-type") != "application/json":
            return self.body

        def with_ids_in_base64(fields):
            ids = fields.keys() & {"traceId", "spanId", "parentSpanId"}
            return fields | {name: base64.b64encode(bytes.fromhex(fields[name])).decode() for name in ids}

        return json_format.ParseDict(json.loads(self.body, object_hook=with_ids_in_base64), kind()).SerializeToString()


class Listener:
    """`posts` has all that arrived, and `taken` those that got a 200.

    `answer(post)` gives the status, or the status and headers. While `awake` is clear, posts hang and are never taken.
    """

    def __init__(self, port=0, tls=None):
        self.posts, self.answer, self.awake = [], lambda post: 200, threading.Event()
        self.awake.set()
        listener = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                body = DECOMPRESSORS[self.headers["content-encoding"]](body)
                post = Post(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
                listener.posts.append(post)
                if not listener.awake.is_set():
                    listener.awake.wait()
                    return
                answer = listener.answer(post)
                post.status, headers = answer if isinstance(answer, tuple) else (answer, {})
                with contextlib.suppress(OSError):
                    self.send_response(post.status)
                    for name, value in {**headers, "content-length": "0"}.items():
                        self.send_header(name, value)
                    self.end_headers()

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 64

        self._server = Server(("127.0.0.1", port), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.awake.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def taken(self):
        return [post for post in self.posts if post.status == 200]


class Receiver(Listener):
    def notices(self, type=None, id=None):
        bodies = [post.json for post in self.taken]
        return [body for body in bodies if type in (None, body["type"]) and id in (None, body["data"]["id"])]

    def wait_for(self, type, id=None, count=1, timeout=TIMEOUT):
        """The `count`th notice of this type, about this call."""
        found = eventually(lambda: self.notices(type, id)[count - 1 :], timeout, lambda: f"{type}: {self.notices()}")
        return found[0]


def attributes_of(pairs):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}


@dataclass
class Span:
    name: str
    kind: str
    trace_id: str
    id: str
    parent: str
    start: float
    end: float
    failed: bool
    attributes: dict
    links: list
    resource: dict

    def __getitem__(self, name):
        """One of the `mcp_durable.` attributes."""
        return self.attributes[f"mcp_durable.{name}"]

    @property
    def call_id(self):
        return self.attributes.get("gen_ai.tool.call.id") or self["call_id"]


def spans_in(body):
    return [
        Span(
            span.name,
            trace_pb2.Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
            span.trace_id.hex(),
            span.span_id.hex(),
            span.parent_span_id.hex(),
            span.start_time_unix_nano / 1e9,
            span.end_time_unix_nano / 1e9,
            span.status.code == trace_pb2.Status.STATUS_CODE_ERROR,
            attributes_of(span.attributes),
            [(link.trace_id.hex(), link.span_id.hex()) for link in span.links],
            attributes_of(resource.resource.attributes),
        )
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


class Collector(Listener):
    def spans(self, name="", call_id=None, kind=None):
        """Those whose names begin with `name`, repeats included."""
        bodies = [post.protobuf(ExportTraceServiceRequest) for post in self.taken if post.path.endswith("traces")]
        found = [span for body in bodies for span in spans_in(body)]
        return [
            span
            for span in found
            if span.name.startswith(name) and call_id in (None, span.call_id) and kind in (None, span.kind)
        ]

    def wait_for_spans(self, count, *which, timeout=TIMEOUT, **more):
        def arrived():
            return found if len(found := self.spans(*which, **more)) >= count else None

        return eventually(arrived, timeout, lambda: f"{count} of {which} {more}; got {self.spans()[-9:]}", 0.05)

    def wait_for_span(self, *which, **more):
        return self.wait_for_spans(1, *which, **more)[0]

    def metrics(self):
        """The latest export of each metric, by name."""
        bodies = [post.protobuf(ExportMetricsServiceRequest) for post in self.taken if post.path.endswith("metrics")]
        return {
            metric.name: metric
            for body in bodies
            for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics
            for scope in resource.scope_metrics
            for metric in scope.metrics
        }


class GrpcCollector(Collector):
    """The same over gRPC. It takes whatever arrives, and a post's path is its signal."""

    def __init__(self):
        import grpc

        self.posts = []
        self._server = grpc.server(ThreadPoolExecutor(1))
        for signal, service in (("traces", "trace.v1.TraceService"), ("metrics", "metrics.v1.MetricsService")):
            methods = {"Export": grpc.unary_unary_rpc_method_handler(partial(self._export, signal))}
            handler = grpc.method_handlers_generic_handler(f"opentelemetry.proto.collector.{service}", methods)
            self._server.add_generic_rpc_handlers([handler])
        self.url = f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def _export(self, signal, body, context):
        self.posts.append(Post(signal, dict(context.invocation_metadata()), body, 200))
        return b""

    def __exit__(self, *_):
        self._server.stop(0).wait()
