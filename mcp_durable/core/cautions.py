"""What a person must know of a call before acting on it, and would not guess from its state.

The commands and the console show the same sentences.
"""

from mcp_durable.core import envelopes
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain, Envelope
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import Effect, PauseReason, Phase
from mcp_durable.core.units import spoken_duration, spoken_moment

_UNDOS = {
    "failed": "Its undo failed, so it has not been undone. Call {id} says why.",
    "changed": "Its undo, call {id}, was not sent, because what it wrote is no longer as it left it.",
    "unknown": "Nobody knows whether its undo took effect. Settle call {id}.",
}


def _spoken(envelope: Envelope) -> str:
    return f"run {envelope.run} ({envelope.id})" if envelope.is_run else f"envelope {envelope.id}"


def of_pause(paused: Envelope, what: str) -> str:
    return f"{what} while {_spoken(paused)} is paused. `mcp-durable resume {paused.id}` ends that."


def pausing(call: Call, chain: Chain) -> Envelope | None:
    """The envelope whose pause keeps it from being sent."""
    return envelopes.paused(chain) if call.phase is Phase.QUEUED and not call.compensates else None


def delays(call: Call, chain: Chain, now: float) -> list[str]:
    """Why it will not be sent at once, even when it is approved or resumed."""
    found = []
    if paused := pausing(call, chain):
        found.append(of_pause(paused, "It is not sent"))
    if call.phase is Phase.QUEUED and call.not_before and call.not_before > now:
        wait = spoken_duration(call.not_before - now)
        found.append(f"It has a timer, and is not sent before {spoken_moment(call.not_before)}, in {wait}.")
    return found


def duplicate(call: Call, earlier: Call | None) -> str | None:
    """`earlier` is the call that it repeats, if that is still in the journal."""
    if not call.repeats or call.phase is not Phase.QUEUED:
        return None
    did = "took effect" if earlier and earlier.effect is Effect.APPLIED else "may have taken effect"
    return f"It runs call {call.repeats} again, which {did}. Sending it risks a duplicate."


def _late_effect(call: Call) -> str | None:
    if call.phase is Phase.CANCELLED and call.effect is Effect.APPLIED:
        return "It was cancelled, but took effect all the same. A cancel undoes nothing."
    if call.phase is Phase.FAILED and call.effect is Effect.APPLIED:
        return "It failed, but took effect all the same."
    return None


def _failed_undo(undo: JsonObject | None) -> str | None:
    """Why it failed is for whoever may see the undo itself."""
    words = _UNDOS.get(undo["status"]) if undo else None
    return words and words.format_map(undo or {})


def cautions(call: Call, chain: Chain, earlier: Call | None, undo: JsonObject | None, now: float) -> list[str]:
    """`undo` is how its latest undo stands."""
    waits = delays(call, chain, now)
    if call.pause_reason is PauseReason.TIMER and not pausing(call, chain):  # its own reason says so
        waits = []
    return [*filter(None, (duplicate(call, earlier), _late_effect(call), _failed_undo(undo))), *waits]
