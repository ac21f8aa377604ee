"""Giving a request its ticket, and with that its span."""

from mcp_durable.core import tracing
from mcp_durable.engine.engine import Engine
from mcp_durable.engine.intake import request_span
from mcp_durable.engine.live import Ticket
from mcp_durable.gateway.connection import Request


def open_ticket(engine: Engine, request: Request, name: str) -> Ticket:
    given, headers = request.meta, request.headers or {}
    carrier = given if "traceparent" in given else headers
    span = request_span(
        engine.evidence,
        request.caller,
        tracing.parse(carrier.get("traceparent"), carrier.get("tracestate")),
        link=engine.runtime.settings.telemetry.context == "link",
        method=request.method,
        name=name[:200],
        request_id=str(request.id)[:200],
        connection=request.connection.id,
        client=request.client.name,
        revision=request.client.revision,
        transport=request.connection.transport,
    )
    request.ticket = Ticket(request.caller, request.client, request, span, request.arrived, gone=request.gone)
    return request.ticket
