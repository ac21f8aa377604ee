"""Calls and histories for the tests of the pure rules."""

import random

from msgspec.structs import replace

from mcp_durable.core import gate
from mcp_durable.core.calls import Call
from mcp_durable.core.events import Event, apply, event, refusal
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import NOTES, TRANSITIONS, Kind, PauseReason

NOW = 1_000_000.0
JOB = {"kind": "job", "ref": "j", "until": NOW + 999}
_HOLD = {"pause_reason": "approval", "expires_at": NOW + 999}
_DATA = {
    Kind.HELD: _HOLD,
    Kind.APPROVED: {"by": "ann", "until": NOW + 999},
    Kind.SENT: {"span_id": "attempt", "bytes": 5},
    Kind.RESENT: {"span_id": "again", "bytes": 5},
    Kind.UNSENT: {"effect": "none"},
    Kind.ASKED: {**_HOLD, "pause_reason": "input", "effect": "none"},
    Kind.PARKED: {**_HOLD, "pause_reason": "job", "job": JOB},
    Kind.ANSWERED: {"digest": "d", "bytes": 7},
    Kind.ERRORED: {"digest": "d", "bytes": 7},
    Kind.FAILED: {"reason": "why"},
    Kind.DENIED: {"reason": "why"},
    Kind.ACKNOWLEDGED: {"ack": "unconfirmed"},
    Kind.JOINED: {"span_id": "first", "worker": "w_1", "origin": True},
    Kind.RESPONDED: {"span_id": "first", "delivered": True},
    Kind.LEFT: {"span_id": "first"},
    Kind.ADOPTED: {"worker": "w_1"},
    Kind.REMINDED: {"due_at": NOW + 9},
    Kind.POLLED: {"due_at": NOW + 9},
    Kind.COMPENSATING: {"call_id": "c_undo"},
}


def happening(kind, at=NOW, **data):
    return event(Kind(kind), at, **{**_DATA.get(Kind(kind), {}), **data})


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
        checkpoint={"rule": rule or {}, "epoch": 0, "transport": "stdio"},
        trace={},
        created_at=NOW,
        owner="w_1",
        fence=1,
    )
    return replace(call, **fields)


def accepted(call):
    return Event(Kind.ACCEPTED, NOW, call.stored())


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
            moves = [kind for kind in moves if kind is not Kind.LOST or call.effect_class is EffectClass.WRITE]
            moves += [Kind.SENT] * 6 * (Kind.SENT in moves)
            kind = dice.choice(moves if moves and dice.random() < 0.75 else sorted(NOTES))
            if kind is Kind.HELD:
                events.append(gate.hold(dice.choice(list(PauseReason)), at, "why", expires_at=at + 99))
            elif kind is Kind.JOINED:
                events.append(happening(kind, at, span_id=f"request {step}", worker=dice.choice(["w_1", "w_2"])))
            else:
                events.append(happening(kind, at))
            calls.append(apply(call, events[-1]))
        yield events, calls
