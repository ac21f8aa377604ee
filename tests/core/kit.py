"""Calls and histories for the tests of the pure rules."""

import random
from typing import get_args

import msgspec
from msgspec.structs import replace

from mcp_durable.core import holds
from mcp_durable.core.calls import Call, Checkpoint, ClientInfo
from mcp_durable.core.events import AnyEvent, CallAccepted
from mcp_durable.core.fold import apply, refusal
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import NOTES, TRANSITIONS, Kind, PauseReason
from mcp_durable.core.targets import Target
from mcp_durable.core.tracing import TraceContext

NOW = 1_000_000.0
TARGET = Target("target", "format 2", "credential")
JOB = {"kind": "job", "ref": "j", "until": NOW + 999}
_TYPES = {each.__struct_config__.tag: each for each in get_args(AnyEvent)}
_FOR_ANY = {
    **dict.fromkeys(("reason", "evidence", "found", "ref", "digest", "name", "request_id", "client"), "text"),
    **dict.fromkeys(("expires_at", "until"), NOW + 999),
    "by": "ann",
    "span_id": "first",
    "worker": "w_1",
    "call_id": "c_undo",
    "bytes": 5,
    "tries": 0,
    "pause_reason": "approval",
    "effect": "none",
    "stopped": False,
    "ack": "unconfirmed",
    "due_at": NOW + 9,
    "how": "new",
    "trace_id": "trace",
    "sampled": True,
    "started_at": NOW,
    "method": "tools/call",
    "revision": "2025-11-25",
    "transport": "pipe",
}
_FOR_ONE = {
    Kind.SENT: {"span_id": "attempt"},
    Kind.RESENT: {"span_id": "again"},
    Kind.ASKED: {"pause_reason": "input"},
    Kind.PARKED: {"pause_reason": "job", "job": JOB},
    Kind.JOINED: {"origin": True},
    Kind.RESPONDED: {"span_id": "first", "delivered": True},
}


def happening(kind, at=NOW, **data):
    """An event of this kind, with something in each field that it must have."""
    required = [each.name for each in msgspec.structs.fields(_TYPES[kind]) if each.required and each.name != "at"]
    fields = {"at": at, **{name: _FOR_ANY[name] for name in required}, **_FOR_ONE.get(kind, {}), **data}
    return msgspec.convert(fields, _TYPES[kind])


def checkpoint(rule=None, **fields):
    client = ClientInfo("2025-11-25", {}, "agent")
    return replace(Checkpoint("tool", "target", rule or {}, "stdio", [], [], "/", "named", client, "", 0), **fields)


def draft(rule=None, effect_class="write", **fields):
    call = Call(
        id="c_1",
        principal="ann",
        envelope_path="/e_root/",
        server="bank",
        upstream="u_bank",
        tool="charge",
        effect_class=EffectClass(effect_class),
        twin="twin",
        arguments_digest="arguments",
        checkpoint=checkpoint(rule),
        trace=TraceContext("trace", "span"),
        created_at=NOW,
        credential="credential",
        owner="w_1",
        fence=1,
    )
    return replace(call, **fields)


def accepted(call):
    return CallAccepted(NOW, call)


def call_after(*steps, **fields):
    """A step is an event, or kinds with spaces between them."""
    call = draft(**fields)
    call = apply(call, accepted(call))
    for step in steps:
        for each in map(happening, step.split()) if isinstance(step, str) else [step]:
            call = apply(call, each)
    return call


def histories(count):
    """Random walks over the table. Yields each history, and the call after each of its events."""
    dice = random.Random(7)
    for _ in range(count):
        rule = dice.choice([{}, {"idempotency_arg": "request_id"}])
        first = draft(rule, dice.choice(["write", "write", "idempotent", "read"]), key=dice.choice([None, "key"]))
        events = [accepted(first)]
        calls = [apply(first, events[0])]
        for step in range(1, dice.randint(2, 14)):
            call, at = calls[-1], NOW + step
            moves = [kind for kind in TRANSITIONS[call.phase] if not refusal(call, kind)]
            if call.effect_class is not EffectClass.WRITE and call.phase != "queued":
                moves = [kind for kind in moves if kind is not Kind.LOST]
            moves += [Kind.SENT] * 6 * (Kind.SENT in moves)
            kind = dice.choice(moves if moves and dice.random() < 0.75 else sorted(NOTES))
            if kind is Kind.HELD:
                events.append(holds.hold(dice.choice(list(PauseReason)), at, "why", expires_at=at + 99))
            elif kind is Kind.LOST:
                events.append(happening(kind, at, effect_class="write"))
            elif kind is Kind.JOINED:
                events.append(happening(kind, at, span_id=f"request {step}", worker=dice.choice(["w_1", "w_2"])))
            else:
                events.append(happening(kind, at))
            calls.append(apply(call, events[-1]))
        yield events, calls
