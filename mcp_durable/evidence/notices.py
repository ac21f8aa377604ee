"""What a webhook says, who hears it, and its signature as Standard Webhooks specifies. Pure."""

import base64
import hmac

from mcp_durable.catalog.settings import Webhook, WebhookEvent
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.events import CallReminded
from mcp_durable.core.records import moment
from mcp_durable.core.units import iso
from mcp_durable.evidence.story import Transition


def news_of(step: Transition) -> WebhookEvent | None:
    if step.hold_began:
        return "held"
    if isinstance(step.event, CallReminded):
        return "reminder"
    if step.concludes:
        return "unknown" if step.call.uncertain else "ended"
    return None


def hears(hook: Webhook, step: Transition, news: WebhookEvent) -> bool:
    if news not in hook.events:
        return False
    if hook.escalation:
        return step.call.escalated
    escalates = isinstance(step.event, CallReminded) and step.event.escalated
    approval = step.call.rule.approval if escalates else None
    return approval is None or approval.remind_every is not None


def body_of(step: Transition, news: WebhookEvent) -> str:
    """No arguments, results or free text: `show` has those, for whoever may see them."""
    call = step.call
    data = {
        "id": call.id,
        "sequence": call.version,
        "server": call.server,
        "tool": call.tool,
        "state": call.state,
        "effect": call.effect,
        "pause_reason": call.pause_reason,
        "expires_at": moment(call.expires_at),
        "escalated": call.escalated,
        "settling": call.settling,
        "terminal_ack": call.terminal_ack,
        "principal": call.principal,
        "envelope_id": call.envelope_id,
        "run": call.run,
        "run_attempt": call.run_attempt,
        "tool_call_id": call.tool_call_id,
        "trace_id": call.trace.trace_id,
        "arguments_digest": call.arguments_digest,
        "show": f"mcp-durable show {call.id}",
    }
    return jsontext.dumps({"type": f"call.{news}", "timestamp": iso(step.at), "data": data})


def secret_of(hook: Webhook, source: str) -> bytes:
    text = hook.secret.get_secret_value().strip()
    secret = text.encode("utf-8", "surrogatepass")
    if text.startswith("whsec_"):
        encoded = text.removeprefix("whsec_").rstrip("=")
        try:
            secret = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        except ValueError:
            raise ConfigError(f"{source} begins with whsec_, but the rest is not base64. Correct it.") from None
    if not secret:
        raise ConfigError(f"{source} is empty, so anyone could forge a notice. Set it.")
    return secret


def headers_for(notice_id: str, body: bytes, secret: bytes, now: float) -> dict[str, str]:
    signature = hmac.digest(secret, f"{notice_id}.{int(now)}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": notice_id,
        "webhook-timestamp": str(int(now)),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
