"""Giving a request its ticket, and with that its span."""

from mcp_durable.core import tracing
from mcp_durable.engine.engine import Engine
from mcp_durable.engine.intake import request_span
from mcp_durable.engine.live import Ticket
from mcp_durable.gateway.connection import Request


def open_ticket(engine: Engine, request: Request, name: str) -> Ticket:
    connection, client = request.connection, request.client
    carrier = request.meta if "traceparent" in request.meta else request.headers or {}
    sent = tracing.parse(carrier["traceparent"], carrier.get("tracestate")) if "traceparent" in carrier else None
    link = sent is not None and engine.runtime.settings.telemetry.context == "link"
    span = request_span(engine.evidence, request.caller, sent, link=link)
    span |= {
        "method": request.method,
        "name": name[:200],
        "request_id": str(request.id)[:200],
        "connection": connection.id,
        "client": client.name,
        "revision": client.revision,
        "transport": connection.transport,
    }
    request.ticket = Ticket(request.caller, client, request, span, request.arrived, gone=request.gone)
    return request.ticket
