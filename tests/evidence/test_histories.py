"""Random histories from the state table: orders of events that no staged test would reach."""

import asyncio
import json
import random
from collections import Counter

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import envelopes
from mcp_durable.core.calls import Call
from mcp_durable.core.events import CallAccepted
from mcp_durable.core.fold import apply, refusal
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import TRANSITIONS, Kind, Phase
from mcp_durable.core.tracing import TraceContext
from mcp_durable.evidence import sealing
from mcp_durable.evidence.lookup import receipts_of, spans_of
from mcp_durable.evidence.stats import figures
from mcp_durable.evidence.story import over
from mcp_durable.journal import Journal
from receipts import models
from tests.core.kit import checkpoint, happening

DIGEST = "ab" * 16


def new_call(number, seeded):
    accepted_under = checkpoint({"idempotency_arg": "key"}, entry=DIGEST, tool=DIGEST)
    trace = TraceContext(DIGEST, f"{number:016x}")
    effect_class = seeded.choice(list(EffectClass))
    names = (f"c_{number}", "me", "/e_1/", "bank", "u", "charge")
    return Call(*names, effect_class, DIGEST, DIGEST, accepted_under, trace, 1.0, DIGEST, owner="w")


def next_events(call, at, seeded):
    kinds = [kind for kind in TRANSITIONS[call.phase] if not refusal(call, kind)]
    if call.phase is Phase.CANCELLED:  # as the engine has it: one job for each call, and one acknowledgement
        spent = {
            Kind.PARKED: call.job or call.effect != "unknown" or call.verdict,
            Kind.ACKNOWLEDGED: call.terminal_ack,
        }
        kinds = [kind for kind in kinds if not spent.get(kind) and call.attempts]
    if not kinds:
        return []
    (kind,) = seeded.choices(kinds, [4 if kind in (Kind.SENT, Kind.HELD, Kind.LOST) else 1 for kind in kinds])
    data = {"span_id": f"{seeded.getrandbits(64):016x}", "bytes": 1, "digest": DIGEST, "by": "me", "reason": "hush"}
    data |= {"pause_reason": seeded.choice(["approval", "paused", "input"]), "expires_at": at + 9, "until": at + 9}
    data |= {
        "effect": call.effect,
        "job": None,
        "ack": seeded.choice(["confirmed", "unconfirmed"]),
        "evidence": "hush",
        "ref": DIGEST,
    }
    if kind is Kind.PARKED and (call.phase is not Phase.RUNNING or seeded.random() < 0.7):
        data |= {"job": {"kind": "job", "ref": "hush", "until": at + 9}, "pause_reason": "job"}
    return [happening(Kind.ADOPTED, at, worker="w"), happening(kind, at, **data)]


def write_histories(tx):
    seeded = random.Random(7)
    tx.envelopes.insert(envelopes.root("e_1", "me", 0))
    calls = []
    for number in range(1, 301):
        call = new_call(number, seeded)
        hold = happening(Kind.HELD, 1.0, pause_reason="upstream_unavailable", expires_at=9.0, brief=True)
        calls.append(record(tx, call, [CallAccepted(1.0, call), hold]))
    for at in range(2, 14):
        calls = [record(tx, call, next_events(call, float(at), seeded)) for call in calls]
    return calls


def record(tx, call, events):
    for each in events:
        tx.append(call.id, each)
        call = apply(call, each)
    return call


def evidence_of(home):
    async def main():
        journal = await Journal.open(home, Settings())
        journal.key = b"the same in every home"
        try:
            calls = await journal.write(write_histories)
            await sealing.seal(journal, Settings(), home)
            found = await journal.read(lambda tx: [(c, receipts_of(tx, c.id), spans_of(tx, c.id)) for c in calls])
            return found, await journal.read(figures)
        finally:
            await journal.close()

    return asyncio.run(main())


def test_every_history_gives_sound_receipts_and_spans_however_it_is_batched(tmp_path, monkeypatch):
    found, totals = evidence_of(tmp_path / "one")
    assert {call.state for call, _, _ in found} >= {"completed", "failed", "cancelled", "denied"}
    for call, receipts, spans in found:
        assert "hush" not in json.dumps([receipts, spans])
        assert not any(models.parse(json.dumps(each)).model_extra for each in receipts)
        assert len({span["span_id"] for span in spans}) == len(spans)
        if not over(call):
            continue
        *_, last = (each for each in receipts if each["kind"] == "call")
        assert (last["terminal_state"], last["effect"]) == (call.state, call.effect)
        holds = Counter(each["terminal_verdict"] is None for each in receipts if each["kind"] == "suspension")
        assert holds[True] == holds[False]
        assert bool(call.cancel) == any(each["kind"] == "cancellation" for each in receipts)
        if call.phase is not Phase.UNKNOWN:  # a re-send may still be open
            assert all(span["end"] is not None and span["end"] >= span["start"] for span in spans)

    monkeypatch.setattr(sealing, "_BATCH", 37)
    again, totals_again = evidence_of(tmp_path / "two")
    assert again == found
    assert {**totals_again, "journal_latency": None} == {**totals, "journal_latency": None}
