"""Settling an unknown outcome without anyone's help: by re-sending under the same key, or by a probe."""

import asyncio
import time
from functools import partial

from mcp_durable.core import losses, paths
from mcp_durable.core.calls import Call
from mcp_durable.core.conditions import evaluate
from mcp_durable.core.errors import DurableError
from mcp_durable.core.events import event
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.rules import Reconcile
from mcp_durable.core.states import Kind, Phase
from mcp_durable.engine import ids
from mcp_durable.engine.attempt import commit_outcome, interpret, send
from mcp_durable.engine.changes import change
from mcp_durable.engine.checkpoint import Permission, intact_request
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.flight import UNATTENDED_DEADLINE, Flight
from mcp_durable.engine.live import Live
from mcp_durable.engine.outbound import facts_of, run_step, same_upstream, viewpoint_of
from mcp_durable.engine.release import owned
from mcp_durable.engine.runtime import Runtime
from mcp_durable.journal import JournalError, Tx
from mcp_durable.upstream.contract import AnswerLost


def _still_unknown(tx: Tx, known: Call) -> Call | None:
    call = owned(tx, known)
    return call if call and call.phase is Phase.UNKNOWN else None


def try_again(tx: Tx, call: Call, twin_window: float) -> Call:
    """Someone is asking: have one more try at a settlement, where the rule has one."""
    possible = call.rule.reconcile or losses.may_resend(call, tx.now, twin_window)
    if call.phase is not Phase.UNKNOWN or call.settling or not possible:
        return call
    return change(tx, call, event(Kind.PROBED, tx.now, found="asked for", due_at=tx.now, settling=True))


def _checkpoint(tx: Tx, known: Call, request: JsonObject) -> tuple[Call, Permission] | None:
    call, envelope = _still_unknown(tx, known), tx.envelopes.get(known.envelope_id)
    if call is None or envelope is None or call.cancel:
        return None
    permission = Permission(ids.span_id(), request, envelope)
    size = len(tx.calls.payload(call.id, "request") or b"")
    return change(tx, call, event(Kind.RESENT, tx.now, span_id=permission.span_id, bytes=size)), permission


async def _resend(runtime: Runtime, live: Live, known: Call, request: JsonObject) -> str:
    upstream = same_upstream(runtime, known)
    await upstream.ready()
    shelf = await runtime.directory.fresh_shelf(upstream.entry, viewpoint_of(known))
    definition, digest = (shelf.definitions or {}).get(known.tool, ({}, None))
    if known.checkpoint["tool"] not in (digest, None):
        return "the tool changed, and may no longer take the key"
    reach(CrashPoint.BEFORE_RESEND)
    if (allowed := await runtime.journal.write(partial(_checkpoint, known=known, request=request), sync=True)) is None:
        return "it may no longer be re-sent"
    reach(CrashPoint.AFTER_RESEND_CHECKPOINT)
    call, permission = allowed
    flight = Flight(runtime, live, call)
    exchange = send(upstream, definition, live, permission, flight)
    reach(CrashPoint.AFTER_RESEND)
    try:
        async with asyncio.timeout(call.rule.deadline or UNATTENDED_DEADLINE):
            message = await flight.answer_of(exchange)
    except TimeoutError:
        exchange.cancel("its deadline passed")
        return "the re-send was not answered in time"
    finally:
        exchange.close()
    # An error may be this attempt's alone, such as a rate limit, and says nothing of the first.
    if "error" in message or object_at(message, "result").get("isError"):
        return "the re-send was answered with an error"
    await commit_outcome(runtime, live, interpret(runtime, live, call, permission, message, flight.progress))
    return "the re-send was answered with a question"


async def _probe(runtime: Runtime, call: Call, request: JsonObject, probe: Reconcile, began: float) -> str:
    facts = facts_of(call, request)
    result = await run_step(runtime, call, probe, facts)
    reach(CrashPoint.AFTER_PROBE)
    found = None if result.get("isError") else evaluate(probe.applied_if, {**facts, "output": paths.output_of(result)})
    if found is None:
        return f"{probe.tool} reported an error, or its output does not fit applied_if"
    if not found and not (call.sender_stopped or probe.trust_absence):
        return f"{probe.tool} found nothing, but the server may still be working on the call"

    def settle(tx: Tx) -> None:
        if (current := _still_unknown(tx, call)) and current.attempt == call.attempt:
            evidence = f"{probe.tool} {'found it' if found else 'found nothing'}"
            kind = Kind.APPLIED if found else Kind.NOT_APPLIED
            change(
                tx, current, event(kind, tx.now, by="reconcile", evidence=evidence, automatic=True, started_at=began)
            )

    await runtime.journal.write(settle, sync=True)
    reach(CrashPoint.AFTER_SETTLEMENT)
    return "it was settled meanwhile"


async def settle(runtime: Runtime, live: Live) -> None:
    """One try. Where a rule has both ways they take turns, so that a probe always waits its delay after a send."""
    call, began, window = live.call, time.time(), runtime.settings.twin_window
    probe, stopped = call.rule.reconcile, None
    try:
        if (request := await runtime.journal.read(lambda tx: intact_request(tx, call))) is None:
            found = "its checkpoint is damaged"
        elif losses.may_resend(call, began, window) and not (probe and call.tries % 2):
            found = await _resend(runtime, live, call, request)
        elif probe:
            found = await _probe(runtime, call, request, probe, began)
        else:
            found = "it may no longer be re-sent"
    except JournalError:
        raise
    except DurableError as error:
        found = error.message
        stopped = call.sender_stopped and (error.stopped if isinstance(error, AnswerLost) else True)

    def note(tx: Tx) -> None:
        if current := _still_unknown(tx, call):
            happened = losses.unsettled(current, tx.now, found, window)
            resent = {"stopped": stopped} if stopped is not None and current.attempt != call.attempt else {}
            happened.data.update(resent, started_at=began)
            change(tx, current, happened)

    await runtime.journal.write(note)
