"""Questions that a held call puts to its client: the upstream's own, and the request for an approval."""

import asyncio
from contextlib import suppress

from mcp_durable.core import jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import Refusal
from mcp_durable.core.events import event
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.plain import printable
from mcp_durable.core.rules import rule_for
from mcp_durable.core.states import Kind, PauseReason
from mcp_durable.engine import decisions, questions
from mcp_durable.engine.changes import cancel_call, change
from mcp_durable.engine.live import ClientGone
from mcp_durable.gateway.connection import Request
from mcp_durable.journal import JournalError, Tx
from mcp_durable.wire.messages import METHOD_NOT_FOUND

_APPROVAL = "approval"


def asks_approval(request: Request, call: Call) -> bool:
    """Never for a delegate or an authenticated caller, who would approve their own call.

    Nor for an outer proxy, whose client may be either.
    """
    if call.pause_reason is not PauseReason.APPROVAL or not request.caller.local or request.relayed:
        return False
    modes = request.client.capabilities.get("elicitation")
    takes_forms = isinstance(modes, dict) and (not modes or "form" in modes)
    current = rule_for(request.connection.engine.runtime.settings.tools, call.server, call.tool)
    approvals = [rule.approval for rule in (call.rule, current) if rule.approval]
    return takes_forms and bool(approvals) and all(each.elicit for each in approvals)


def open_questions(tx: Tx, call: Call) -> JsonObject:
    """`requests` by key, and `extras`: the other fields of the upstream's `input_required`."""
    if call.pause_reason is not PauseReason.APPROVAL:
        return {"requests": {}, "extras": {}, **(tx.calls.read_payload(call.id, "input") or {})}
    arguments = (tx.calls.read_payload(call.id, "request") or {}).get("arguments", {})
    shown = printable(jsontext.dumps(arguments, indent=2), keep="\n")
    params = {
        "message": f"Approve this call to {printable(call.label)}?\n\n{shown}\n\nAccept sends it. Decline denies it.",
        "requestedSchema": {"type": "object", "properties": {}},
    }
    return {"requests": {_APPROVAL: {"method": "elicitation/create", "params": params}}, "extras": {}}


def take_replies(tx: Tx, request: Request, call: Call, replies: JsonObject) -> Call:
    """Each reply is `{"result": …}` or `{"error": …}`."""
    if asks_approval(request, call):
        reply, by = object_at(replies, _APPROVAL, "result"), f"{request.client.name or 'the client'} (elicitation)"
        call = change(tx, call, event(Kind.REPLIED, tx.now, partial=True))  # spends the `requestState`
        if (call.expires_at or 0) <= tx.now or reply.get("action") not in ("accept", "decline"):
            return call
        agreed = reply["action"] == "accept" and False not in object_at(reply, "content").values()
        return (decisions.approve if agreed else decisions.deny)(tx, call, by, None)
    if call.pause_reason is not PauseReason.INPUT:
        return call
    refused = next((object_at(reply, "error") for reply in replies.values() if "error" in reply), None)
    if refused is not None and (call.job or call.phase == "queued"):  # a modern server has no way to be told
        why = f"the client did not answer its server's question ({str(refused.get('message'))[:200]})"
        return cancel_call(tx, call, by=request.caller.envelope.delegatee, reason=why)
    return questions.reply(tx, call, replies, whole=True)


async def ask_each(request: Request, requests: JsonObject) -> JsonObject:
    """Put questions to a legacy client, side by side. Raises `ClientGone`."""

    async def ask(question: object) -> JsonObject:
        method = str(object_at(question).get("method"))
        if not request.connection.can_ask(method):
            return {"error": {"code": METHOD_NOT_FOUND, "message": f"The client does not support {method}."}}
        return await request.asked(method, object_at(question, "params"))

    if not requests:  # the server wants only to be called again
        await asyncio.sleep(0.25)
    return dict(zip(requests, await asyncio.gather(*map(ask, requests.values())), strict=True))


async def prompt(request: Request, asked: Call) -> None:
    """One round with a legacy client. It may outlast the request, which a hand-off ends."""
    journal = request.connection.engine.journal

    def take(tx: Tx) -> None:
        call = tx.calls.get(asked.id)
        if call and (call.round, call.pause_reason) == (asked.round, asked.pause_reason):
            take_replies(tx, request, call, replies)

    with suppress(ClientGone, JournalError, Refusal):
        replies = await ask_each(request, (await journal.read(lambda tx: open_questions(tx, asked)))["requests"])
        await journal.write(take, sync=True, owed=asked.pause_reason is PauseReason.INPUT)
